# The target `fuzzers`: each tests/fuzz/NAME_fuzz.cpp as a libFuzzer program, with the other sources
# of that folder and the layers below the provider. The `fuzz` preset instruments them.
file(GLOB targets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/fuzz/*_fuzz.cpp)
file(GLOB helpers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/fuzz/*.cpp)
list(FILTER helpers EXCLUDE REGEX "_fuzz\\.cpp$")
get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
list(REMOVE_ITEM layers weft_provider)

add_custom_target(fuzzers)
foreach(source IN LISTS targets)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source} ${helpers})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${layers})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
