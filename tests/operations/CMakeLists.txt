add_executable(puppet puppet.cpp)
target_link_libraries(puppet PRIVATE weft_ofi)
set_target_properties(puppet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rigs WEFT_COMMAND=$<TARGET_FILE:weft>
  WEFT_PLUGIN=$<TARGET_FILE:weft-fi> WEFT_PUPPET=$<TARGET_FILE:puppet>)
foreach(suite info doctor path top)
  add_test(NAME operations.${suite}
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/${suite}_test.py)
  set_tests_properties(operations.${suite} PROPERTIES
    ENVIRONMENT "${environment}" LABELS operations SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

if(NOT WEFT_SANITIZE)
  add_test(NAME operations.rdma
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/rdma_test.py)
  set_tests_properties(operations.rdma PROPERTIES
    ENVIRONMENT "${environment};WEFT_EFA_MODEL=$<TARGET_FILE:efa-model>"
    LABELS operations SKIP_RETURN_CODE 77 TIMEOUT 600)
endif()
