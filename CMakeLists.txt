cmake_minimum_required(VERSION 3.25)
# C is enabled because FindHDF5 probes the library with it.
project(twinrank VERSION 0.1.0 LANGUAGES C CXX)

option(TWINRANK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TWINRANK_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TWINRANK_FUZZ "Build the parsers' fuzzer, which needs Clang" OFF)
option(TWINRANK_PYTHON "Build the Python package, which needs nanobind" OFF)
option(TWINRANK_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)
set(TWINRANK_SANITIZERS "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
set(TWINRANK_MEASURED "" CACHE PATH "Published timings, for the tests of the cost model's error")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/TestDependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(simulate)
add_subdirectory(data)
add_subdirectory(validate)
add_subdirectory(cuda)
add_subdirectory(apps)

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Install.cmake)
  add_subdirectory(apps/tests/release)
endif()
