# The GPU emulator, for tests. The emulator and the GPU back end share no code.

include_directories(.)
link_libraries(fmt::fmt)
if(TWINRANK_SANITIZERS)
  # The sanitizers are meant for the back end, and would make the interpreter many times slower.
  add_host_options(-fno-sanitize=all -U_GLIBCXX_ASSERTIONS -O3)
endif()

add_library(twinrank_ptx STATIC ptx/fat_binary.cpp ptx/syntax.cpp)

add_library(emulated_cudart SHARED
  interpreter/clocked_races.cpp
  interpreter/control_opcodes.cpp
  interpreter/decoder.cpp
  interpreter/floating_opcodes.cpp
  interpreter/global_memory.cpp
  interpreter/grid.cpp
  interpreter/integer_opcodes.cpp
  interpreter/matrix_opcodes.cpp
  interpreter/mbarriers.cpp
  interpreter/memory_opcodes.cpp
  interpreter/symbol_table.cpp
  interpreter/opcodes.cpp
  interpreter/pipeline_opcodes.cpp
  interpreter/shared_memory.cpp
  interpreter/warp_runner.cpp
  interpreter/warpgroup_opcodes.cpp
  runtime/device_api.cpp
  runtime/driver_api.cpp
  runtime/launch_api.cpp
  runtime/machine.cpp
  runtime/memory_api.cpp
  runtime/scheduler.cpp
  runtime/stream_api.cpp
  settings.cpp)
target_link_libraries(emulated_cudart PUBLIC twinrank_cuda_headers PRIVATE twinrank_ptx Threads::Threads)
# The emulator runs only on the build machine, so its 32-lane loops can use that machine's vectors.
target_compile_options(emulated_cudart PRIVATE -march=native -ffp-contract=off)
# Programs import libcudart's functions under a symbol version that equals the library's soname.
target_link_options(emulated_cudart PRIVATE LINKER:--default-symver)

add_library(emulated_nccl SHARED nccl/communicator.cpp nccl/mailbox.cpp nccl/nccl_api.cpp)
target_link_libraries(emulated_nccl PRIVATE emulated_cudart)

set_target_properties(emulated_cudart PROPERTIES OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR})
set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
set_target_properties(emulated_cudart emulated_nccl PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/emulator)

add_executable(twinrank-emulate tools/emulate.cpp)
add_dependencies(twinrank-emulate emulated_cudart emulated_nccl)

add_executable(twinrank-audit-ptx tools/audit_ptx.cpp)
target_link_libraries(twinrank-audit-ptx PRIVATE twinrank_ptx)

if(NOT TWINRANK_BUILD_TESTS)
  return()
endif()

set(ptx_only --generate-code=arch=compute_80,code=compute_80)
add_executable(injected-faults tests/injected_faults.cu)
twinrank_nvcc_options(injected-faults ${ptx_only})
set_target_properties(injected-faults PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(injected-faults PRIVATE emulated_cudart emulated_nccl)

add_library(injected_hopper_faults OBJECT tests/injected_hopper_faults.cu)
twinrank_nvcc_options(injected_hopper_faults --generate-code=arch=compute_90a,code=compute_90a)
target_link_libraries(injected-faults PRIVATE injected_hopper_faults)

add_library(contracted OBJECT tests/multiply_add.cu)
twinrank_nvcc_options(contracted ${ptx_only})
add_library(uncontracted OBJECT tests/multiply_add.cu)
twinrank_nvcc_options(uncontracted ${ptx_only} -fmad=false)

twinrank_tests(emulator SOURCES tests/strictness_test.cpp)
target_compile_definitions(emulator_tests PRIVATE
  TWINRANK_CONTRACTED="$<TARGET_OBJECTS:contracted>"
  TWINRANK_UNCONTRACTED="$<TARGET_OBJECTS:uncontracted>")
add_dependencies(emulator_tests
  injected-faults contracted uncontracted twinrank-emulate twinrank-audit-ptx)
