# The MPI libraries that the tests, the benchmark and the demo run on: the system's Open MPI, and
# the conda-forge environments that ./dev makes. Each is optional. A sanitized build has none,
# since an MPI program that is not sanitized itself cannot load a sanitized plug-in.

if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(cache_home $ENV{XDG_CACHE_HOME})
else()
  set(cache_home $ENV{HOME}/.cache)
endif()
set(WEFT_ENVIRONMENTS ${cache_home}/weft CACHE PATH "Where ./dev keeps conda-forge environments")

set(WEFT_MPIS)

# Makes the target mpi_NAME, and records the launcher for tests/rigs/mpi_rig.py.
function(weft_add_mpi name launcher)
  add_library(mpi_${name} INTERFACE IMPORTED)
  target_link_libraries(mpi_${name} INTERFACE ${ARGN} Threads::Threads)
  file(WRITE ${PROJECT_BINARY_DIR}/mpi/${name}/launcher ${launcher})
  set(WEFT_MPIS ${WEFT_MPIS} ${name} PARENT_SCOPE)
endfunction()

if(NOT WEFT_SANITIZE)
  find_program(WEFT_MPIRUN NAMES mpirun.openmpi mpirun)
  pkg_check_modules(openmpi QUIET IMPORTED_TARGET ompi-c)
  if(WEFT_MPIRUN AND openmpi_FOUND)
    weft_add_mpi(openmpi ${WEFT_MPIRUN} PkgConfig::openmpi)
  endif()

  foreach(name openmpi5 mpich)
    set(prefix ${WEFT_ENVIRONMENTS}/${name})
    if(EXISTS ${prefix}/bin/mpirun)
      weft_add_mpi(${name} ${prefix}/bin/mpirun ${prefix}/lib/libmpi.so)
      target_include_directories(mpi_${name} INTERFACE ${prefix}/include)
      target_link_options(mpi_${name} INTERFACE LINKER:--allow-shlib-undefined)
    endif()
  endforeach()
endif()

# weft_mpi_program(NAME [MPIS name...] SOURCES file...): for each of those libraries that was found
# (by default all), the target NAME_LIBRARY, which builds mpi/LIBRARY/NAME.
function(weft_mpi_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "MPIS;SOURCES")
  foreach(mpi IN LISTS WEFT_MPIS)
    if(arg_MPIS AND NOT mpi IN_LIST arg_MPIS)
      continue()
    endif()
    add_executable(${name}_${mpi} ${arg_SOURCES})
    target_link_libraries(${name}_${mpi} PRIVATE mpi_${mpi})
    target_compile_options(${name}_${mpi} PRIVATE -O2)
    set_target_properties(${name}_${mpi} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mpi/${mpi})
  endforeach()
endfunction()
