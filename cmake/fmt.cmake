# The target weft_fmt. The plug-in must not need a shared libfmt, but header-only fmt makes every
# file that formats anything four times slower to compile. So fmt.cpp compiles its functions once.
# That file names internals of fmt 9; other versions are used header-only.
find_package(fmt REQUIRED)

if(fmt_VERSION MATCHES "^9\\.")
  add_library(weft_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
  target_include_directories(weft_fmt SYSTEM PUBLIC
    $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(weft_fmt INTERFACE)
  target_link_libraries(weft_fmt INTERFACE fmt::fmt-header-only)
endif()
