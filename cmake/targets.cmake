# taskloom_library(NAME FOLDERS dir... [LINK target...])
# Makes the internal static library taskloom_NAME from the C files directly in those folders.
function(taskloom_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LINK")
  list(TRANSFORM arg_FOLDERS APPEND /*.c)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  add_library(taskloom_${name} STATIC ${sources})
  target_compile_options(taskloom_${name} PRIVATE ${TASKLOOM_WARNINGS})
  target_link_libraries(taskloom_${name} PUBLIC ${arg_LINK})
endfunction()

# taskloom_messages(NAME FOLDER)
# Makes taskloom_NAME from the folder's .proto files, which may import those of proto/. The headers
# appear in the same folder of the build tree.
function(taskloom_messages name folder)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set(binary ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(MAKE_DIRECTORY ${binary})
  file(GLOB schemas CONFIGURE_DEPENDS ${source}/*.proto)
  set(generated)
  foreach(schema IN LISTS schemas)
    cmake_path(GET schema STEM stem)
    set(outputs ${binary}/${stem}.pb-c.c ${binary}/${stem}.pb-c.h)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND ${PROTOC_C} --c_out=${binary} -I${source} -I${PROJECT_SOURCE_DIR}/proto
              -I${protobuf_INCLUDEDIR} ${schema}
      DEPENDS ${schema})
    list(APPEND generated ${outputs})
  endforeach()
  add_library(taskloom_${name} STATIC ${generated})
  target_include_directories(taskloom_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_BINARY_DIR}
                                                            ${PROJECT_BINARY_DIR}/proto)
  target_link_libraries(taskloom_${name} PUBLIC PkgConfig::protobuf ${ARGN})
endfunction()
