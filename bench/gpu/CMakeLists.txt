add_executable(device_copy device_copy.cpp)
target_link_libraries(device_copy PRIVATE weft_memory)
set_target_properties(device_copy PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
