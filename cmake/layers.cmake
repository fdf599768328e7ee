# weft_layer(NAME USES target...): the folder src/NAME as the static library weft_NAME.
function(weft_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  add_library(weft_${name} STATIC ${sources})
  target_include_directories(weft_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(weft_${name} PUBLIC ${arg_USES})
  set_property(GLOBAL APPEND PROPERTY WEFT_LAYERS weft_${name})
endfunction()

# Adds each folder right under DIRECTORY that has a CMakeLists.txt.
function(weft_add_folders directory)
  file(GLOB lists CONFIGURE_DEPENDS ${directory}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
