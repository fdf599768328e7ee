# libweft-fi.so: the provider layer behind its one exported symbol.
set(entry ${PROJECT_SOURCE_DIR}/src/provider/entry.cpp)
set(exports ${PROJECT_SOURCE_DIR}/src/provider/exports.map)

get_target_property(provider_sources weft_provider SOURCES)
list(REMOVE_ITEM provider_sources ${entry})
set_target_properties(weft_provider PROPERTIES SOURCES "${provider_sources}")

add_library(weft-fi MODULE ${entry})
target_link_libraries(weft-fi PRIVATE weft_provider)
target_compile_definitions(weft-fi PRIVATE
  WEFT_VERSION_MAJOR=${PROJECT_VERSION_MAJOR} WEFT_VERSION_MINOR=${PROJECT_VERSION_MINOR})
set_target_properties(weft-fi PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${WEFT_PLUGIN_DIR}
  LINK_DEPENDS ${exports})

# nodelete: libfabric unloads its plug-ins while our threads and fork handlers may still run.
target_link_options(weft-fi PRIVATE
  LINKER:--version-script=${exports} LINKER:-z,nodelete LINKER:-z,defs LINKER:--gc-sections)

# The host program may bring an older libstdc++. The sanitizers need the shared one.
if(NOT WEFT_SANITIZE)
  target_link_options(weft-fi PRIVATE -static-libstdc++)
endif()

install(TARGETS weft-fi LIBRARY DESTINATION ${WEFT_PLUGIN_DIR})
