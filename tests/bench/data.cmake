# The suite `data`: its plugin, which also gives Taskflow the same functions.

add_library(bench-data-kernels MODULE data/kernels.c)
target_include_directories(bench-data-kernels PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
target_compile_options(bench-data-kernels PRIVATE -O3)
set_target_properties(
  bench-data-kernels PROPERTIES PREFIX "" OUTPUT_NAME pipeline
                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-data)
add_dependencies(taskloom-bench bench-data-kernels taskloom_tensor)
