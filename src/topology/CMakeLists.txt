pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1)

# Not a weft_layer: the plug-in is loaded beside other people's hwloc, and must not link one.
add_library(weft_topology STATIC discovery.cpp machine.cpp nic_choice.cpp)
target_link_libraries(weft_topology PUBLIC weft_base PkgConfig::fabric PRIVATE PkgConfig::hwloc)
set_target_properties(weft_topology PROPERTIES UNITY_BUILD ON)
