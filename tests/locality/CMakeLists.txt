add_executable(print_nic print_nic.cpp)
target_link_libraries(print_nic PRIVATE weft::weft)
set_target_properties(print_nic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weft_guest_test(Locality.RanksGetTheNicOfTheirPackage OPTIONS --numa
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in_two_packages $<TARGET_FILE:weft> $<TARGET_FILE:print_nic>)
