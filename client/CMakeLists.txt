# libtaskloom, and the command line on top of it.

taskloom_library(client FOLDERS lib LINK taskloom_proto PkgConfig::ssl)
target_include_directories(taskloom_client INTERFACE include .)

file(GLOB library_sources CONFIGURE_DEPENDS lib/*.c)
if(library_sources)
  target_include_directories(taskloom_client PRIVATE include .)
endif()

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.c)
  add_executable(taskloom ${sources})
  target_compile_options(taskloom PRIVATE ${TASKLOOM_WARNINGS})
  target_link_libraries(taskloom PRIVATE taskloom_client)
endif()
