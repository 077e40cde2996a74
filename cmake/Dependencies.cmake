# The libraries come from the system, as `./dev packages` lists them, or from a conda environment
# with the packages of environment.yml. The installed package includes this file too.

block(PROPAGATE fmt_VERSION)
  twinrank_choose_library_prefixes()
  find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context program_options)
  # Eigen 3.4 and 5 both work, but each refuses a range of versions that includes the other.
  find_package(Eigen3 CONFIG REQUIRED)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "${Eigen3_DIR} has Eigen ${Eigen3_VERSION}; install 3.4 or newer.")
  endif()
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
  # XXH3's values, which are twinrank's digests, were not final before 0.8.
  file(STRINGS ${TWINRANK_XXHASH_INCLUDE_DIR}/xxhash.h version REGEX "^#define XXH_VERSION_M")
  if(version MATCHES "MAJOR +0;.*MINOR +([0-7])$")
    message(FATAL_ERROR
      "${TWINRANK_XXHASH_INCLUDE_DIR} has xxHash 0.${CMAKE_MATCH_1}; install 0.8 or newer.")
  endif()
endblock()

if(NOT TARGET twinrank::xxhash)
  add_library(twinrank::xxhash UNKNOWN IMPORTED)
  set_target_properties(twinrank::xxhash PROPERTIES IMPORTED_LOCATION ${TWINRANK_XXHASH_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${TWINRANK_XXHASH_INCLUDE_DIR})
endif()
