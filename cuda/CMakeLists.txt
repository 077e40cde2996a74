# The loader does not depend on CUDA, so every build includes the loader.
twinrank_library(cuda
  src/loader/backend.cpp
  src/loader/shared_library.cpp)
target_compile_definitions(twinrank_cuda PRIVATE TWINRANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(twinrank_cuda PUBLIC twinrank::core PRIVATE ${CMAKE_DL_LIBS})

if(TWINRANK_CUDA_MISSING)
  twinrank_skipped_test(cuda.All "${TWINRANK_CUDA_MISSING}")
  return()
endif()

# plugin(NAME SOURCE...) makes lib/twinrank/libtwinrank-NAME.so, which exports only its entry point.
function(plugin name)
  add_library(twinrank-${name} MODULE ${ARGN})
  set_target_properties(twinrank-${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/twinrank
    CXX_VISIBILITY_PRESET hidden)
  target_include_directories(twinrank-${name} PRIVATE src)
  target_link_libraries(twinrank-${name} PRIVATE twinrank::cuda)
  target_link_options(twinrank-${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
endfunction()

add_library(twinrank_cuda_kernels STATIC
  src/kernels/attention_backward.cu
  src/kernels/attention_forward.cu
  src/kernels/attention_rows.cu
  src/kernels/checks.cu
  src/kernels/combine.cu
  src/kernels/convolution.cu
  src/kernels/tensor_cores/attention_backward.cu
  src/kernels/tensor_cores/attention_forward.cu
  src/kernels/tensor_cores/gemm.cu
  src/kernels/elementwise.cu
  src/kernels/sort_and_scan.cu
  src/kernels/gemm.cu
  src/kernels/movement.cu
  src/kernels/quantize.cu
  src/kernels/router.cu)
# These kernels use instructions that only sm_90a has, and are launched on no other GPU.
add_library(twinrank_wgmma_kernels STATIC
  src/kernels/wgmma/gemm.cu
  src/kernels/wgmma/scaled_gemm.cu
  src/kernels/wgmma/tensor_maps.cu)
target_link_libraries(twinrank_wgmma_kernels PRIVATE twinrank_cuda_kernels)
target_include_directories(twinrank_cuda_kernels PRIVATE src ../core/include)
target_include_directories(twinrank_wgmma_kernels PRIVATE src ../core/include)
# These flags keep float32 arithmetic to IEEE 754: no contraction, flushing or approximation.
set(exact -fmad=false -ftz=false -prec-div=true -prec-sqrt=true)
twinrank_nvcc_options(twinrank_cuda_kernels ${TWINRANK_CUDA_CODES} ${exact} -Xptxas=-warn-spills)
twinrank_nvcc_options(twinrank_wgmma_kernels ${TWINRANK_WGMMA_CODES} ${exact} -Xptxas=-warn-spills)

plugin(cuda
  src/device/devices.cpp
  src/device/gpu.cpp
  src/device/memory_pool.cpp
  src/device/status.cpp
  src/device/event_queue.cpp
  src/gather_to_host.cpp
  src/gpu_executor.cpp
  src/job.cpp
  src/operations/launcher.cpp
  src/operations/operations.cpp
  src/operations/value_checks.cpp
  src/processes/file_bootstrap.cpp
  src/processes/process_set.cpp
  src/session.cpp
  src/transport/collectives.cpp
  src/transport/nccl.cpp
  src/transport/transport.cpp
  src/watchdog.cpp)
target_compile_definitions(twinrank-cuda PRIVATE TWINRANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(twinrank-cuda PRIVATE
  twinrank_wgmma_kernels twinrank_cuda_kernels twinrank_cuda_headers CUDA::cudart Threads::Threads)

if(MPI_C_FOUND)
  plugin(mpi src/processes/mpi_bootstrap.cpp)
  target_compile_definitions(twinrank-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(twinrank-mpi PRIVATE MPI::MPI_C)
endif()

add_subdirectory(emulator)

twinrank_tests(cuda LAUNCHER ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/twinrank-emulate --gpus 8 --
               LIBRARIES twinrank::cuda twinrank::simulate twinrank_operation_tests CUDA::cudart
                         ${CMAKE_DL_LIBS} SOURCES
  tests/attention_variants_test.cpp
  tests/backend_test.cpp
  tests/variants.cpp)
if(TWINRANK_BUILD_TESTS)
  add_dependencies(cuda_tests twinrank-cuda twinrank-emulate)
  add_test(NAME cuda.TensorCoresOfAnA100 COMMAND twinrank-emulate --compute-capability 80 --
           $<TARGET_FILE:cuda_tests> --gtest_filter=*TensorCore*)
  # These GPUs have the least shared memory, so attention reloads the slices of a wide head.
  add_test(NAME cuda.TensorCoresWithLittleSharedMemory
           COMMAND twinrank-emulate --compute-capability 86 -- $<TARGET_FILE:cuda_tests>
                   --gtest_filter=*TensorCore*latent*:*TensorCore*wider_values)
  # A B200 has the hopper arithmetic through mma.sync, and refuses it for FP8.
  add_test(NAME cuda.TensorCoresOfAB200 COMMAND twinrank-emulate --compute-capability 100 --
           $<TARGET_FILE:cuda_tests> --gtest_filter=TensorCoreProbe.*:*EveryForm:GpuFloat8.*)
  add_test(NAME cuda.Audit COMMAND twinrank-audit-ptx $<TARGET_FILE:twinrank-cuda>)
  add_test(NAME cuda.AFormatWithoutAHandlerDoesNotCompile
           COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 --expt-relaxed-constexpr -arch=compute_80 -ptx
                   -I${CMAKE_CURRENT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/core/include
                   ${CMAKE_CURRENT_SOURCE_DIR}/tests/missing_handler.cu -o /dev/null)
  set_tests_properties(cuda.AFormatWithoutAHandlerDoesNotCompile PROPERTIES
                       PASS_REGULAR_EXPRESSION "formats.cuh.*error: no instance of overloaded function")

  # The scripts and the fixtures give the build folder the same layout as the bundle.
  configure_file(bundle/check-gpu ${PROJECT_BINARY_DIR}/check-gpu COPYONLY)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/bundle/checks ${PROJECT_BINARY_DIR}/checks SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/data/fixtures ${PROJECT_BINARY_DIR}/fixtures SYMBOLIC)
  add_test(NAME cuda.OnARealGpu COMMAND ${PROJECT_BINARY_DIR}/check-gpu ${PROJECT_BINARY_DIR})
  set_tests_properties(cuda.OnARealGpu PROPERTIES SKIP_RETURN_CODE 3 TIMEOUT 600 RUN_SERIAL ON)
  twinrank_test_needs(cuda.OnARealGpu programs cuda_tests twinrank-gpu-gemm)
endif()
