# Plugins for the tests, each in a folder of its own so that a daemon can be given just one.

function(taskloom_test_plugin name source)
  add_library(plugin_${name} MODULE ${source})
  target_compile_options(plugin_${name} PRIVATE ${TASKLOOM_TEST_WARNINGS})
  target_compile_definitions(plugin_${name} PRIVATE ${ARGN})
  target_include_directories(plugin_${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels)
  set_target_properties(
    plugin_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                              LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
endfunction()

taskloom_test_plugin(probe probe.c EDITION=1)
taskloom_test_plugin(rebuilt probe.c EDITION=2)
taskloom_test_plugin(stateful stateful.c)
taskloom_test_plugin(holder holder.c)
