# The generated messages ("proto/NAME.pb-c.h") and the code that both ends of the wire share.

taskloom_messages(messages .)
target_include_directories(taskloom_messages PUBLIC ${PROJECT_SOURCE_DIR})
taskloom_library(proto FOLDERS . LINK taskloom_messages taskloom_graph)
