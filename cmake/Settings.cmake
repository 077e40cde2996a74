# Settings for the whole build. They do not reach a project that includes this one.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The presets and pip use a unity build, which compiles a whole target as one file. Most of a file's
# compile time goes to the libraries' headers, and a unity build reads them once.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(TWINRANK_CCACHE ccache)
if(TWINRANK_CCACHE)
  # With a base folder, ccache shares objects between build folders and between copies of the source.
  foreach(launcher IN ITEMS CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CUDA_COMPILER_LAUNCHER)
    if(NOT ${launcher})
      set(${launcher} env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${TWINRANK_CCACHE})
    endif()
  endforeach()
endif()

# Adds flags for the C++ compiler only, since nvcc would refuse them.
function(add_host_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# The static libraries are also linked into shared objects: the plug-ins and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_host_options(-fno-semantic-interposition)

# Option structs are filled by designated initialisers, which leave fields out on purpose.
add_host_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# A switch over number formats, or over any enumeration, must name every value.
add_host_options(-Werror=switch)
if(TWINRANK_WARNINGS_AS_ERRORS)
  add_host_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports overlapping copies inside std::string that cannot happen (its bug 105329).
  add_host_options(-Wno-restrict)
endif()

# For code that takes longer to optimise than to run, such as tests.
set(TWINRANK_QUICK_TO_COMPILE -O1)

if(TWINRANK_SANITIZERS)
  set(TWINRANK_QUICK_TO_COMPILE -O0)
  add_host_options(-fsanitize=${TWINRANK_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TWINRANK_SANITIZERS})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # With sanitizers, GCC gives this warning falsely, even in its own AVX-512 header.
    add_host_options(-Wno-maybe-uninitialized)
  endif()
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # libstdc++ 12 calls a deprecated function inside std::stable_sort, and Clang warns at our call.
  add_host_options(-Wno-deprecated-declarations)
endif()
