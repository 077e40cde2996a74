add_executable(twinrank
  cli/accuracy.cpp
  cli/arguments.cpp
  cli/backend_flags.cpp
  cli/calibrate.cpp
  cli/check.cpp
  cli/collective.cpp
  cli/common_flags.cpp
  cli/compare.cpp
  cli/estimate.cpp
  cli/generate.cpp
  cli/list.cpp
  cli/main.cpp
  cli/plan.cpp
  cli/plan_flags.cpp
  cli/progress_line.cpp
  cli/report.cpp
  cli/run.cpp
  cli/sweep.cpp
  cli/timing_files.cpp
  cli/validate.cpp)
target_link_libraries(twinrank PRIVATE twinrank::simulate twinrank::validate twinrank::cuda
                      Boost::program_options nlohmann_json::nlohmann_json)
# The command only reads flags and prints, and these libraries' headers are slow to optimise.
target_compile_options(twinrank PRIVATE ${TWINRANK_QUICK_TO_COMPILE})

if(TWINRANK_BUILD_BENCHMARKS)
  add_executable(twinrank-bench benchmarks/large_worlds.cpp benchmarks/comparing.cpp benchmarks/planning.cpp
                 benchmarks/growth.cpp benchmarks/gemm.cpp benchmarks/movement.cpp benchmarks/estimates.cpp
                 benchmarks/attention_masks.cpp)
  target_compile_definitions(twinrank-bench PRIVATE TWINRANK_COMMAND="$<TARGET_FILE:twinrank>")
  target_link_libraries(twinrank-bench PRIVATE twinrank::simulate twinrank::data
                        benchmark::benchmark_main nlohmann_json::nlohmann_json PkgConfig::openblas)
  add_dependencies(twinrank-bench twinrank)
  if(simgrid_FOUND)
    add_library(smpi-peer MODULE benchmarks/smpi_peer.cpp)
    target_link_libraries(smpi-peer PRIVATE PkgConfig::simgrid)
    target_compile_definitions(twinrank-bench PRIVATE TWINRANK_SMPI_PEER="$<TARGET_FILE:smpi-peer>")
    add_dependencies(twinrank-bench smpi-peer)
  endif()
endif()

twinrank_tests(apps LIBRARIES twinrank::data nlohmann_json::nlohmann_json
               SOURCES tests/command_test.cpp tests/cost_command_test.cpp tests/file_safety_test.cpp
                       tests/plan_command_test.cpp tests/resource_limits_test.cpp
                       tests/trace_command_test.cpp tests/attention_command_test.cpp)
if(TWINRANK_BUILD_TESTS)
  target_compile_definitions(apps_tests PRIVATE TWINRANK_MEASURED="${TWINRANK_MEASURED}")
  add_dependencies(apps_tests twinrank)
endif()

if(TWINRANK_BUILD_TESTS AND NOT TWINRANK_CUDA_MISSING)
  target_sources(apps_tests PRIVATE tests/gpu_command_test.cpp)
  add_dependencies(apps_tests twinrank-cuda twinrank-emulate)
  if(TARGET CUDA::cublas)
    add_executable(twinrank-gpu-gemm benchmarks/gpu_gemm.cpp)
    target_link_libraries(twinrank-gpu-gemm PRIVATE twinrank::cuda CUDA::cudart CUDA::cublas CUDA::cublasLt)
  endif()
endif()

if(TWINRANK_BUILD_TESTS)
  add_executable(ring-matmul examples/ring_matmul.cpp)
  target_link_libraries(ring-matmul PRIVATE twinrank::simulate twinrank::validate)
  add_test(NAME apps.Example.RingMatmul COMMAND ring-matmul)
endif()

add_subdirectory(fuzz)
add_subdirectory(tests/formats)

if(TWINRANK_PYTHON)
  add_subdirectory(python)
else()
  twinrank_skipped_test(python.All "TWINRANK_PYTHON is OFF")
endif()
