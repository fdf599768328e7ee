# Stand-ins for the three GPU driver libraries. A program gets them by having the folder of any of
# these targets in LD_LIBRARY_PATH.
add_library(standin_machine OBJECT machine.cpp)
target_include_directories(standin_machine PUBLIC
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(standin_machine PUBLIC -O1)

function(standin_driver name file)
  add_library(standin_${name} MODULE ${name}.cpp)
  target_link_libraries(standin_${name} PRIVATE standin_machine)
  target_link_options(standin_${name} PRIVATE LINKER:-soname,lib${file}.so.1 LINKER:-Bsymbolic)
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${file} SUFFIX .so.1)
endfunction()

standin_driver(cuda cuda)
target_sources(standin_cuda PRIVATE cuda_kernels.cpp cuda_reserved.cpp)

find_path(WEFT_ZE_INCLUDE level_zero/ze_api.h)
if(NOT WEFT_ZE_INCLUDE)
  message(STATUS "No level_zero/ze_api.h: only libweft is tested on device memory")
  return()
endif()

standin_driver(level_zero ze_loader)
standin_driver(rocr hsa-runtime64)
add_custom_target(standin_drivers)
add_dependencies(standin_drivers standin_cuda standin_level_zero standin_rocr)

add_library(dmabuf_shim MODULE dmabuf_shim.cpp)
target_compile_definitions(dmabuf_shim PRIVATE STANDIN_PRELOADED)
