# The suite `align`: the example's plugin, and the same program on Taskflow. Both get -O2, as the
# example's instructions have it, so that their tiles are the same code.

add_library(bench-align-kernels MODULE ${PROJECT_SOURCE_DIR}/examples/align/kernels.c)
target_include_directories(bench-align-kernels PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
set_target_properties(
  bench-align-kernels PROPERTIES PREFIX "" OUTPUT_NAME align
                                 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-align)
add_dependencies(taskloom-bench bench-align-kernels)

if(TARGET bench-taskflow)
  bench_peer(taskflow-align peers/taskflow_align.cpp)
  target_compile_options(bench-taskflow-align PRIVATE -O2)
  target_include_directories(bench-taskflow-align SYSTEM PRIVATE ${TASKFLOW_INCLUDE} ${PROJECT_SOURCE_DIR})
endif()
