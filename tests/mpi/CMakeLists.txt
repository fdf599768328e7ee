if(WEFT_SANITIZE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
weft_mpi_program(check SOURCES ${sources})

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(rigs PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rigs)
set(driver ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/run_job.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS run_job.py)

# The driver owns the matrix. The jobs that it leaves out of the quick list need `ctest -C full`.
foreach(list quick full)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env ${rigs} ${driver} --list ${list}
    OUTPUT_VARIABLE jobs OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" jobs "${jobs}")
  foreach(job IN LISTS jobs)
    set(only)
    if(list STREQUAL full)
      set(only CONFIGURATIONS full)
    endif()
    add_test(NAME mpi.${job} ${only} COMMAND ${driver} --build ${PROJECT_BINARY_DIR} ${job})
    set(labels mpi)
    if(NOT job MATCHES "^openmpi4")
      list(APPEND labels compat)
    endif()
    set_tests_properties(mpi.${job} PROPERTIES
      ENVIRONMENT ${rigs} LABELS "${labels}" RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 400)
  endforeach()
endforeach()
