# Vectorized, so that writing and checking fresh payloads does not hide the transport.
set_source_files_properties(mpi_bench.c PROPERTIES COMPILE_OPTIONS -O3)
weft_mpi_program(mpi_bench SOURCES mpi_bench.c placement.c requests.c)
weft_mpi_program(mpi_crowd MPIS openmpi openmpi5 SOURCES mpi_crowd.c placement.c requests.c)
weft_mpi_program(mpi_count MPIS openmpi openmpi5 SOURCES mpi_count.c)
weft_mpi_program(mpi_mixed MPIS openmpi openmpi5 SOURCES mpi_mixed.c)
weft_mpi_program(mpi_rounds MPIS openmpi openmpi5 SOURCES mpi_rounds.c)

add_library(bench_support STATIC node.cpp support.c)
target_compile_definitions(bench_support PUBLIC _GNU_SOURCE)
target_link_libraries(bench_support PUBLIC weft_ofi)

# All that ./dev bench runs, besides the product.
add_custom_target(bench_programs)
foreach(name fan_in floor scale stream)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE bench_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  add_dependencies(bench_programs ${name})
endforeach()
add_executable(relay ${PROJECT_SOURCE_DIR}/tests/rigs/relay.cpp)
target_link_libraries(relay PRIVATE weft_base)
set_target_properties(relay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_dependencies(bench_programs relay)
# Its start-up figure must include the loading of the C++ library, as a program in C pays for that.
target_link_options(scale PRIVATE -static-libstdc++ -static-libgcc)
foreach(mpi openmpi openmpi5)
  if(${mpi} IN_LIST WEFT_MPIS)
    add_dependencies(bench_programs mpi_bench_${mpi} mpi_crowd_${mpi} mpi_count_${mpi}
                     mpi_mixed_${mpi} mpi_rounds_${mpi})
  endif()
endforeach()

weft_add_folders(${CMAKE_CURRENT_SOURCE_DIR})
