# Reading GoogleTest's headers and optimizing its macros would take most of a test's compile time,
# so test code is not optimized, and all test programs share one precompiled header.
function(weft_compile_quickly target)
  if(NOT TARGET test_headers)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/tests/test_headers.cpp CONTENT "")
    add_executable(test_headers ${PROJECT_BINARY_DIR}/tests/test_headers.cpp)
    set_target_properties(test_headers PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(test_headers PRIVATE GTest::gtest_main GTest::gmock)
    target_compile_options(test_headers PRIVATE -O0)
    target_precompile_headers(test_headers PRIVATE <gtest/gtest.h> <gmock/gmock.h> <algorithm>
      <array> <chrono> <deque> <functional> <mutex> <optional> <random> <span> <thread> <variant>)
  endif()
  target_compile_options(${target} PRIVATE -O0)
  target_precompile_headers(${target} REUSE_FROM test_headers)
endfunction()

# weft_test(NAME [OPTIMIZED] USES target... [PROPERTIES ...]): the folder tests/NAME as the
# GoogleTest program NAME_test, whose cases carry the label NAME. OPTIMIZED compiles it like the
# product, for tests whose own code runs long.
function(weft_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg OPTIMIZED "" "USES;PROPERTIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main GTest::gmock ${arg_USES})
  if(NOT arg_OPTIMIZED)
    weft_compile_quickly(${name}_test)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES LABELS ${name} TIMEOUT 300 ${arg_PROPERTIES})
endfunction()
