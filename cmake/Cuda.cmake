# Finds what the GPU back end needs. Afterwards TWINRANK_CUDA_MISSING says why the back end cannot
# be built, or is empty if it can.

set(usual_choice OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(usual_choice AUTO)
endif()
set(TWINRANK_CUDA ${usual_choice} CACHE STRING "Build the GPU back end: ON, OFF, or AUTO to build it if nvcc and NCCL are found")
set(TWINRANK_CUDA_ARCHITECTURES "" CACHE STRING
    "Compute capabilities, such as 80;90. The default is 80, 90 and, with CUDA 12.8 or newer, 100")

set(TWINRANK_CUDA_MISSING "")
if(NOT TWINRANK_CUDA)
  set(TWINRANK_CUDA_MISSING "TWINRANK_CUDA is OFF")
else()
  find_package(CUDAToolkit 12.4 QUIET)
  find_path(TWINRANK_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{NCCL_HOME}/include)
  if(NOT CUDAToolkit_FOUND)
    set(TWINRANK_CUDA_MISSING "no nvcc of 12.4 or newer is on the PATH")
  elseif(NOT TWINRANK_NCCL_INCLUDE_DIR)
    set(TWINRANK_CUDA_MISSING "nccl.h was not found; set NCCL_HOME to NCCL's folder")
  endif()
endif()

if(TWINRANK_CUDA_MISSING)
  if(TWINRANK_CUDA AND NOT TWINRANK_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The GPU back end cannot be built: ${TWINRANK_CUDA_MISSING}")
  elseif(TWINRANK_CUDA)
    message(WARNING "The GPU back end is skipped: ${TWINRANK_CUDA_MISSING}")
  endif()
  return()
endif()

set(architectures ${TWINRANK_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100)
  endif()
endif()
# Every architecture is assembled from the same PTX, so the code that the tests audit and emulate is
# the code that ships.
list(TRANSFORM architectures PREPEND sm_)
list(JOIN architectures "," codes)
set(TWINRANK_CUDA_CODES "--generate-code=arch=compute_80,code=[${codes},compute_80]")
set(TWINRANK_WGMMA_CODES "--generate-code=arch=compute_90a,code=[sm_90a,compute_90a]")

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

# CMake 3.25.1 does not know that nvcc takes C++20.
if(NOT cuda_std_20 IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
set(CMAKE_CUDA_STANDARD 20)

find_package(Threads REQUIRED)
find_package(MPI QUIET COMPONENTS C)

add_library(twinrank_cuda_headers INTERFACE)
target_include_directories(twinrank_cuda_headers SYSTEM INTERFACE
                           ${CUDAToolkit_INCLUDE_DIRS} ${TWINRANK_NCCL_INCLUDE_DIR})

# The flags with which `./dev lint` has Clang read CUDA files. Clang 19 includes a header that CUDA 13
# no longer has, but uses nothing from it, so an empty file stands in.
file(WRITE ${PROJECT_BINARY_DIR}/clang-cuda/texture_fetch_functions.h "")
cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
string(JOIN "\n" clang_flags -xcuda -std=c++20 --cuda-host-only --cuda-gpu-arch=sm_80
  --cuda-path=${toolkit} -Wno-unknown-cuda-version -isystem${toolkit}/include/cccl
  -isystem${TWINRANK_NCCL_INCLUDE_DIR} -idirafter${PROJECT_BINARY_DIR}/clang-cuda
  -I${PROJECT_SOURCE_DIR}/cuda/src -I${PROJECT_SOURCE_DIR}/core/include)
file(WRITE ${PROJECT_BINARY_DIR}/clang-cuda-flags.txt "${clang_flags}\n")

# twinrank_nvcc_options(TARGET FLAG...) sets a CUDA target's flags. The PTX is left uncompressed, so
# that the PTX audit and the emulator can read it.
function(twinrank_nvcc_options target)
  set(options --extended-lambda --expt-relaxed-constexpr --no-compress -Xcompiler=-Wall,-Wextra ${ARGN})
  if(TWINRANK_WARNINGS_AS_ERRORS)
    list(APPEND options -Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
endfunction()
