# The suite `service`: its plugin, and Gearman if that is installed.

target_sources(taskloom-bench PRIVATE service/echo.c service/gearman.c)

add_library(bench-service-kernels MODULE service/kernels.c)
target_include_directories(bench-service-kernels PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
set_target_properties(
  bench-service-kernels PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-service)
add_dependencies(taskloom-bench bench-service-kernels)

pkg_check_modules(gearman QUIET IMPORTED_TARGET gearmand)
if(gearman_FOUND)
  set_source_files_properties(service/gearman.c PROPERTIES COMPILE_DEFINITIONS HAVE_GEARMAN)
  target_link_libraries(taskloom-bench PRIVATE PkgConfig::gearman)
endif()
