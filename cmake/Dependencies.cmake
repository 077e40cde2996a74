# Every library comes from the system. `./dev packages` lists their Debian and Ubuntu names.
# The installed package includes this file too.

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context program_options)
find_package(Eigen3 3.4 CONFIG REQUIRED)
find_package(fmt 9 CONFIG REQUIRED)
find_package(hwy 1.0 CONFIG REQUIRED)
find_package(TBB 2021 CONFIG REQUIRED COMPONENTS tbb)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(tomlplusplus 3 CONFIG REQUIRED)
find_package(ZLIB 1.2 REQUIRED)
find_library(TWINRANK_LIBCSV csv REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
