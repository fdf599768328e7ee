find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(machines ${CMAKE_CURRENT_BINARY_DIR}/machines)
add_custom_command(OUTPUT ${machines}/two_sockets.xml DEPENDS machines.py
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/machines.py ${machines})

weft_test(topology USES weft_topology)
target_sources(topology_test PRIVATE ${machines}/two_sockets.xml)
target_compile_definitions(topology_test PRIVATE WEFT_MACHINES="${machines}")

add_test(NAME NicCommand COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/command_test.py
  $<TARGET_FILE:weft> ${machines})
set_tests_properties(NicCommand PROPERTIES LABELS cli TIMEOUT 300)
