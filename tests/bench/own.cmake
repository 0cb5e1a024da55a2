# The suite `own` and its plugin. The plugin and the peers' task bodies are compiled alike.

target_sources(taskloom-bench PRIVATE own/work.c)

add_library(bench-own-kernels MODULE own/kernels.c)
target_include_directories(bench-own-kernels PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
set_target_properties(
  bench-own-kernels PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-own)
add_dependencies(taskloom-bench bench-own-kernels)
