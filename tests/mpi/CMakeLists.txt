if(WEFT_SANITIZE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
weft_mpi_program(check SOURCES ${sources})

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(rigs PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rigs)
set(driver ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/run_job.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS run_job.py)

# mpi_test(JOB LIST COMMAND...). JOB starts with its MPI. Those of the full list need `ctest -C full`.
function(mpi_test job list)
  set(only)
  if(list STREQUAL full)
    set(only CONFIGURATIONS full)
  endif()
  add_test(NAME mpi.${job} ${only} COMMAND ${ARGN} --build ${PROJECT_BINARY_DIR})
  set(labels mpi)
  if(NOT job MATCHES "^openmpi4")
    list(APPEND labels compat)
  endif()
  set_tests_properties(mpi.${job} PROPERTIES
    ENVIRONMENT ${rigs} LABELS "${labels}" RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 400)
endfunction()

# The driver owns the matrix.
foreach(list quick full)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env ${rigs} ${driver} --list ${list}
    OUTPUT_VARIABLE jobs OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" jobs "${jobs}")
  foreach(job IN LISTS jobs)
    mpi_test(${job} ${list} ${driver} ${job})
  endforeach()
endforeach()

weft_mpi_program(stream_through_outage SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/outage/stream.c)
set(outage ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/outage/run_outage.py)
foreach(mpi openmpi4 openmpi5 mpich)
  mpi_test(${mpi}.outage.rejects quick ${outage} ${mpi} rejects)
  mpi_test(${mpi}.outage.blocked quick ${outage} ${mpi} blocked)
  mpi_test(${mpi}.outage.cut full ${outage} ${mpi} cut)
endforeach()

weft_mpi_program(meet SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/launch/meet.c)
set(launch ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/launch/run_launch.py)
# Open MPI 4 has no sessions, MPICH no parameter files, and only MPICH joins two launches unaided.
set(openmpi4_cases site_settings)
set(openmpi5_cases site_settings sessions)
set(mpich_cases two_launches sessions)
foreach(mpi openmpi4 openmpi5 mpich)
  foreach(case keys spawning head_node ${${mpi}_cases})
    mpi_test(${mpi}.launch.${case} quick ${launch} ${mpi} ${case})
  endforeach()
endforeach()

set(slurm ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/launch/run_slurm.py)
mpi_test(openmpi4.slurm.pmix full ${slurm} openmpi4 pmix)
mpi_test(openmpi5.slurm.pmix full ${slurm} openmpi5 pmix)
mpi_test(mpich.slurm.pmi2 full ${slurm} mpich pmi2)
