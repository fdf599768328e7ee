# Somebody else's project, which knows only an installed libweft and asks for no C++ standard.
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES CXX)

find_package(weft 0.1 REQUIRED)
add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE weft::weft)
