if(TARGET bench-taskflow)
  bench_peer(taskflow-control peers/taskflow_control.cpp)
  target_include_directories(bench-taskflow-control SYSTEM PRIVATE ${TASKFLOW_INCLUDE})
endif()
