# Gives twinrank::core, simulate, cuda, data and validate. These are static libraries, so their own
# dependencies must be found too.

# FindHDF5 probes the library with C.
if(NOT CMAKE_C_COMPILER_LOADED)
  enable_language(C)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/twinrank-targets.cmake)
