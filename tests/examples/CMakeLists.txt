# The C example, built as a program outside the tree would build it, against each kind of library.

add_executable(example_submit ${PROJECT_SOURCE_DIR}/examples/submit.c)
add_executable(example_submit_static ${PROJECT_SOURCE_DIR}/examples/submit.c)
target_link_libraries(example_submit PRIVATE taskloom_shared)
target_link_libraries(example_submit_static PRIVATE taskloom_static)
target_compile_options(example_submit PRIVATE ${TASKLOOM_WARNINGS} -pedantic)
set_target_properties(example_submit example_submit_static
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
