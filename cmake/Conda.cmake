# Keeps conda's libraries and the system's apart. CMake searches beside every folder on the PATH, so
# an active conda environment would otherwise supply some libraries and the system the rest, and the
# link would fail. The installed package includes this file too.

# twinrank_conda_prefixes(RESULT PATH...) lists the conda environments that the paths lie in.
function(twinrank_conda_prefixes result)
  set(prefixes "")
  foreach(path IN LISTS ARGN)
    # Two steps up lead from PREFIX/bin/c++ to PREFIX.
    foreach(candidate IN ITEMS "${path}" "${path}/.." "${path}/../..")
      cmake_path(SET candidate NORMALIZE "${candidate}/conda-meta")
      if(IS_DIRECTORY "${candidate}")
        cmake_path(GET candidate PARENT_PATH prefix)
        list(APPEND prefixes "${prefix}")
        break()
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES prefixes)
  set(${result} "${prefixes}" PARENT_SCOPE)
endfunction()

# Makes the find commands of the calling scope prefer the conda environment TWINRANK_CONDA_PREFIX,
# and ignore every other. Call it inside block(), so that Python and CUDA may still come from conda.
function(twinrank_choose_library_prefixes)
  string(REPLACE ":" ";" searched "$ENV{PATH}:$ENV{CMAKE_PREFIX_PATH}")
  twinrank_conda_prefixes(prefixes ${searched} ${CMAKE_PREFIX_PATH} ${CMAKE_SYSTEM_PREFIX_PATH})
  if(TWINRANK_CONDA_PREFIX)
    list(PREPEND CMAKE_PREFIX_PATH "${TWINRANK_CONDA_PREFIX}")
    file(REAL_PATH "${TWINRANK_CONDA_PREFIX}" chosen)
  endif()
  foreach(prefix IN LISTS prefixes)
    file(REAL_PATH "${prefix}" real_prefix)
    if(NOT real_prefix STREQUAL "${chosen}")
      list(APPEND CMAKE_IGNORE_PREFIX_PATH "${prefix}")
      # FindHDF5 asks the h5cc on the PATH.
      list(APPEND CMAKE_IGNORE_PATH "${prefix}/bin")
    endif()
  endforeach()
  foreach(name IN ITEMS CMAKE_PREFIX_PATH CMAKE_IGNORE_PREFIX_PATH CMAKE_IGNORE_PATH)
    set(${name} "${${name}}" PARENT_SCOPE)
  endforeach()
endfunction()
