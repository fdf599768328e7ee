# weft_guest_test(NAME [CONFIGURATIONS name...] [OPTIONS option...] [LABELS label...]
# [TIMEOUT seconds] COMMAND word...): a test that runs in a guest of its own, in this folder of the
# build. Name programs by their paths, as with $<TARGET_FILE:...>. Sanitized builds get no such test.
function(weft_guest_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "CONFIGURATIONS;OPTIONS;LABELS;COMMAND")
  if(WEFT_SANITIZE)
    return()
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  add_test(NAME ${name} CONFIGURATIONS ${arg_CONFIGURATIONS}
    COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run --timeout ${arg_TIMEOUT} ${arg_OPTIONS} -- ${arg_COMMAND})
  math(EXPR with_download "${arg_TIMEOUT} + 300")
  list(APPEND arg_LABELS guest)
  set_tests_properties(${name} PROPERTIES
    LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT ${with_download}
    FAIL_REGULAR_EXPRESSION " 0 tests from")
endfunction()

if(NOT WEFT_SANITIZE)
  add_test(NAME Guest.KeepsItsPromises COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/self_test)
  set_tests_properties(Guest.KeepsItsPromises PROPERTIES
    LABELS guest SKIP_RETURN_CODE 77 TIMEOUT 900)
endif()
