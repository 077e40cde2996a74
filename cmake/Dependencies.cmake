# Every library comes from the system. `./dev packages` lists their Debian and Ubuntu names.

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context program_options)
find_package(Eigen3 3.4 CONFIG REQUIRED)
find_package(fmt 9 CONFIG REQUIRED)
find_package(hwy 1.0 CONFIG REQUIRED)
find_package(TBB 2021 CONFIG REQUIRED COMPONENTS tbb)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(tomlplusplus 3 CONFIG REQUIRED)
find_library(TWINRANK_LIBCSV csv REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

if(TWINRANK_BUILD_TESTS)
  enable_testing()
  include(GoogleTest)
  find_package(GTest CONFIG REQUIRED)
endif()

# An independent solver, which the cost model's flows are checked against and raced with.
if(TWINRANK_BUILD_TESTS OR TWINRANK_BUILD_BENCHMARKS)
  pkg_check_modules(simgrid QUIET IMPORTED_TARGET simgrid)
endif()

if(TWINRANK_BUILD_BENCHMARKS)
  find_package(benchmark CONFIG REQUIRED)
  pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
endif()
