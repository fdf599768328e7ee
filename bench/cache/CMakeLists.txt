find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  return()
endif()

add_executable(cache_bench cache_bench.cpp)
target_link_libraries(cache_bench PRIVATE weft_memory benchmark::benchmark_main)
set_target_properties(cache_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
