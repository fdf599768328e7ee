# The program efa-model, and the libibverbs.so.1 and libefa.so.1 that it gives to its command.
set(folder ${PROJECT_BINARY_DIR}/efa-model)
set(sysfs ${folder}/sys)
file(MAKE_DIRECTORY ${folder}/run)
include(sysfs.cmake)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)

add_library(efa_model_headers INTERFACE)
target_include_directories(efa_model_headers INTERFACE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(efa_model_headers INTERFACE
  EFA_MODEL_LEAKS="${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp"
  EFA_MODEL_FOLDER="${folder}" EFA_MODEL_SYSFS="${sysfs}")

file(GLOB sources CONFIGURE_DEPENDS library/*.cpp library/*.c)
add_library(efa_model_verbs SHARED ${sources} commands.cpp)
target_link_libraries(efa_model_verbs PRIVATE efa_model_headers)
target_link_options(efa_model_verbs PRIVATE -static-libstdc++ -static-libgcc LINKER:-Bsymbolic)

file(CONFIGURE OUTPUT empty.c CONTENT "typedef int empty;\n")
add_library(efa_model_efa SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_libraries(efa_model_efa PRIVATE efa_model_verbs)
target_link_options(efa_model_efa PRIVATE LINKER:--no-as-needed)

# Both are loaded into every program that the command starts, so they are never sanitized.
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/library/versions.map)
foreach(library efa_model_verbs efa_model_efa)
  target_compile_options(${library} PRIVATE -fno-sanitize=all)
  target_link_options(${library} PRIVATE -fno-sanitize=all LINKER:--version-script=${versions})
  set_target_properties(${library} PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder}
    CXX_VISIBILITY_PRESET default LINK_DEPENDS ${versions})
endforeach()
set_target_properties(efa_model_verbs PROPERTIES OUTPUT_NAME ibverbs)
set_target_properties(efa_model_efa PROPERTIES OUTPUT_NAME efa)

file(GLOB sources CONFIGURE_DEPENDS device/*.cpp)
add_executable(efa-model ${sources} commands.cpp)
target_link_libraries(efa-model PRIVATE efa_model_headers weft_base PkgConfig::uring)
set_target_properties(efa-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
add_dependencies(efa-model efa_model_efa)
add_custom_target(efa_model DEPENDS efa-model)

set_target_properties(efa_model_verbs efa-model PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(efa_model_verbs PRIVATE -O1)
target_compile_options(efa-model PRIVATE -O1)

file(GLOB sources CONFIGURE_DEPENDS tests/*.cpp)
add_executable(efa_model_test ${sources})
target_link_libraries(efa_model_test PRIVATE
  efa_model_headers efa_model_verbs GTest::gtest_main GTest::gmock)
set_target_properties(efa_model_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
weft_compile_quickly(efa_model_test)
add_dependencies(efa_model_test efa-model)
add_test(NAME efa_model.rules COMMAND efa-model -- $<TARGET_FILE:efa_model_test> --gtest_brief=1)
set_tests_properties(efa_model.rules PROPERTIES LABELS efa_model TIMEOUT 300)

if(NOT WEFT_SANITIZE)
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  set(libfabric_2 ${WEFT_ENVIRONMENTS}/openmpi5/lib)
  set(driver ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/tests/launcher_test.py
    ${PROJECT_BINARY_DIR} ${libfabric_2})
  add_test(NAME efa_model.launcher COMMAND ${driver} Launcher)
  add_test(NAME efa_model.stock_efa COMMAND ${driver} Stock)
  set_tests_properties(efa_model.launcher PROPERTIES LABELS efa_model TIMEOUT 300)
  set_tests_properties(efa_model.stock_efa PROPERTIES LABELS compat TIMEOUT 600 RUN_SERIAL ON)

  add_test(NAME efa_model.instructions CONFIGURATIONS full
    COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/bench/efa/count_instructions.py
      --build ${PROJECT_BINARY_DIR} --libfabric ${libfabric_2})
  set_tests_properties(efa_model.instructions PROPERTIES LABELS compat TIMEOUT 600 RUN_SERIAL ON)
endif()
