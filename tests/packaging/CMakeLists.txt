if(NOT TARGET manuals OR CMAKE_CROSSCOMPILING)
  return()
endif()

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
add_test(NAME packaging.installation
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/installation_test.py)
set_tests_properties(packaging.installation PROPERTIES
  ENVIRONMENT "WEFT_BUILD=${PROJECT_BINARY_DIR};WEFT_CMAKE=${CMAKE_COMMAND}"
  LABELS packaging TIMEOUT 300)
