# Chooses where the libraries come from: the conda environment that holds the compiler or that
# CMAKE_PREFIX_PATH names, and otherwise the system.

include(${CMAKE_CURRENT_LIST_DIR}/Conda.cmake)

block()
  twinrank_conda_prefixes(prefixes ${CMAKE_CXX_COMPILER} ${CMAKE_PREFIX_PATH})
  list(POP_FRONT prefixes prefix)
  set(TWINRANK_CONDA_PREFIX "${prefix}" CACHE PATH
      "The conda environment that has the libraries, or nothing for the system's libraries")

  twinrank_conda_prefixes(compiler_prefix ${CMAKE_CXX_COMPILER})
  if(compiler_prefix AND NOT EXISTS "${TWINRANK_CONDA_PREFIX}/include/hwy")
    message(FATAL_ERROR
      "The compiler is that of the conda environment ${compiler_prefix}, which lacks twinrank's "
      "libraries. Add them with `conda env update --prefix ${compiler_prefix} --file "
      "environment.yml`. Or use the system's compiler and libraries, by setting CC=/usr/bin/cc and "
      "CXX=/usr/bin/c++ and configuring afresh.")
  endif()
endblock()
