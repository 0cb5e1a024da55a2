# taskloom-bench has every suite. The target `bench` adds the peers that are installed; they are
# slow to compile and never needed to build or test Taskloom, so `all` leaves them out.

file(GLOB sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(taskloom-bench ${sources})
target_include_directories(taskloom-bench PRIVATE .)
target_compile_options(taskloom-bench PRIVATE ${TASKLOOM_TEST_WARNINGS})
target_compile_definitions(taskloom-bench PRIVATE TASKLOOM_BUILD_DIR="${PROJECT_BINARY_DIR}"
                                                  TASKLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(taskloom-bench PRIVATE taskloom_daemon taskloom_client ${CMAKE_DL_LIBS})

add_custom_target(bench)
add_dependencies(bench taskloom-bench taskloom taskloomd)

# bench_peer(NAME SOURCE [LIBRARY...]) makes the module lib/bench-NAME.so.
function(bench_peer name source)
  add_library(bench-${name} MODULE EXCLUDE_FROM_ALL ${source})
  set_target_properties(bench-${name} PROPERTIES PREFIX "" CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden)
  target_include_directories(bench-${name} PRIVATE . ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(bench-${name} PRIVATE -O3 -g1 -DNDEBUG -ftls-model=initial-exec)
  target_link_libraries(bench-${name} PRIVATE Threads::Threads ${ARGN})
  add_dependencies(bench bench-${name})
endfunction()

find_path(TASKFLOW_INCLUDE taskflow/taskflow.hpp HINTS ENV CONDA_PREFIX PATH_SUFFIXES include)
if(NOT TASKLOOM_SANITIZE)
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
    if(TASKFLOW_INCLUDE)
      bench_peer(taskflow peers/taskflow.cpp)
      target_include_directories(bench-taskflow SYSTEM PRIVATE ${TASKFLOW_INCLUDE})
    endif()
    pkg_check_modules(tbb QUIET IMPORTED_TARGET tbb)
    if(tbb_FOUND)
      bench_peer(onetbb peers/onetbb.cpp PkgConfig::tbb)
      bench_peer(onetbb-lightweight peers/onetbb.cpp PkgConfig::tbb)
      target_compile_definitions(bench-onetbb-lightweight PRIVATE LIGHTWEIGHT)
    endif()
  endif()
  find_package(OpenMP QUIET COMPONENTS C)
  if(OpenMP_C_FOUND)
    bench_peer(openmp peers/openmp.c OpenMP::OpenMP_C)
    target_link_options(taskloom-bench PRIVATE LINKER:--export-dynamic-symbol=shape_order)
  endif()
endif()

file(GLOB additions CONFIGURE_DEPENDS *.cmake)
foreach(addition IN LISTS additions)
  include(${addition})
endforeach()

# Only that the suites run and give right results: never how fast.
if(NOT TASKLOOM_SANITIZE)
  add_test(NAME bench/smoke COMMAND taskloom-bench all --smoke --traces
                                    ${CMAKE_CURRENT_SOURCE_DIR}/workflows)
  set_tests_properties(bench/smoke PROPERTIES TIMEOUT 300 LABELS bench)
endif()
