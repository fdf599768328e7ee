if(NOT WEFT_SANITIZE)
  add_executable(library_overhead overhead.cpp)
  target_link_libraries(library_overhead PRIVATE weft::weft weft_ofi)
  set_target_properties(library_overhead PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
