# The suite `service`: its plugins, and Gearman if that is installed.

target_sources(taskloom-bench PRIVATE service/echo.c service/gearman.c)

function(add_service_plugin name source folder)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder})
  add_dependencies(taskloom-bench ${name})
endfunction()

add_service_plugin(bench-service-kernels service/kernels.c bench-service)
add_service_plugin(bench-service-busy service/busy.c bench-service)
add_service_plugin(bench-service-own service/busy.c bench-service-own)
target_compile_definitions(bench-service-busy PRIVATE KERNEL_NAME="busy")
target_compile_definitions(bench-service-own PRIVATE KERNEL_NAME="own_busy")

pkg_check_modules(gearman QUIET IMPORTED_TARGET gearmand)
if(gearman_FOUND)
  set_source_files_properties(service/gearman.c PROPERTIES COMPILE_DEFINITIONS HAVE_GEARMAN)
  target_link_libraries(taskloom-bench PRIVATE PkgConfig::gearman)
endif()
