# The loops' `omp simd` pragmas need no OpenMP library.
target_compile_options(taskloom_value PRIVATE -fopenmp-simd)
target_compile_options(taskloom_kernels PRIVATE -fopenmp-simd)

# The daemon finds its plugins from its own place, so they sit alike in a build and under a prefix.
set(plugin_folder lib/taskloom/plugins)

# The worker pool owns the threads, so a serial CBLAS comes first.
find_library(TASKLOOM_CBLAS NAMES blis openblas cblas blas PATH_SUFFIXES blis-serial REQUIRED)
find_path(TASKLOOM_CBLAS_INCLUDE cblas.h PATH_SUFFIXES blis-serial REQUIRED)

file(GLOB tensor_sources CONFIGURE_DEPENDS tensor/*.c)
add_library(taskloom_tensor MODULE ${tensor_sources})
target_compile_options(taskloom_tensor PRIVATE ${TASKLOOM_WARNINGS} -fopenmp-simd)
target_include_directories(taskloom_tensor PRIVATE .)
target_include_directories(taskloom_tensor SYSTEM PRIVATE ${TASKLOOM_CBLAS_INCLUDE})
target_link_libraries(taskloom_tensor PRIVATE ${TASKLOOM_CBLAS} m)
set_target_properties(
  taskloom_tensor PROPERTIES PREFIX "" OUTPUT_NAME tensor
                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${plugin_folder})

install(TARGETS taskloom_tensor LIBRARY DESTINATION ${plugin_folder})
install(FILES taskloom_kernel.h TYPE INCLUDE)
