# What only the tests and the benchmarks need.

if(TWINRANK_BUILD_TESTS)
  enable_testing()
  include(GoogleTest)
endif()

block()
  twinrank_choose_library_prefixes()
  if(TWINRANK_BUILD_TESTS)
    find_package(GTest CONFIG REQUIRED)
  endif()

  # SimGrid is an independent network simulator. The tests compare the cost model's flow times with
  # SimGrid's, and the benchmarks compare the two solvers' speed.
  if(TWINRANK_BUILD_TESTS OR TWINRANK_BUILD_BENCHMARKS)
    find_package(PkgConfig REQUIRED)
    pkg_check_modules(simgrid QUIET IMPORTED_TARGET simgrid)
  endif()

  if(TWINRANK_BUILD_BENCHMARKS)
    find_package(benchmark CONFIG REQUIRED)
    pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
  endif()
endblock()
