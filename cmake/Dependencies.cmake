# The libraries come from the system, as `./dev packages` lists them, or from a conda environment
# with the packages of environment.yml. The installed package includes this file too.

block(PROPAGATE fmt_VERSION)
  twinrank_choose_library_prefixes()
  find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context program_options)
  # Eigen 3.4 and 5 both work, but each refuses a range of versions that includes the other.
  find_package(Eigen3 CONFIG REQUIRED)
  find_package(fmt 9 CONFIG REQUIRED)
  find_package(hwy 1.0 CONFIG REQUIRED)
  find_package(TBB 2021 CONFIG REQUIRED COMPONENTS tbb)
  # 1.10.7 is the first to have H5Pset_file_locking.
  find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
  find_package(nlohmann_json 3.11 CONFIG REQUIRED)
  find_package(tomlplusplus 3 CONFIG REQUIRED)
  find_package(ZLIB 1.2 REQUIRED)
  # Debian's xxHash has no CMake package.
  find_path(TWINRANK_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
  find_library(TWINRANK_XXHASH_LIBRARY xxhash REQUIRED)
endblock()

if(NOT TARGET twinrank::xxhash)
  add_library(twinrank::xxhash UNKNOWN IMPORTED)
  set_target_properties(twinrank::xxhash PROPERTIES IMPORTED_LOCATION ${TWINRANK_XXHASH_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${TWINRANK_XXHASH_INCLUDE_DIR})
endif()
