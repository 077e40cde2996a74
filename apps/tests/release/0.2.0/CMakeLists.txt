# Written by `./dev record release`. Do not edit it.
cmake_minimum_required(VERSION 3.25)
project(released-program LANGUAGES CXX)
find_package(twinrank 0.2.0 REQUIRED)
add_executable(program program.cpp)
target_link_libraries(program PRIVATE twinrank::core twinrank::simulate twinrank::cuda twinrank::data twinrank::validate)
