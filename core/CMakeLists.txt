twinrank_library(core
  src/algorithm.cpp
  src/algorithms/attention_config.cpp
  src/algorithms/causal_conv1d.cpp
  src/algorithms/jagged_all_to_all.cpp
  src/algorithms/linear.cpp
  src/algorithms/moe.cpp
  src/algorithms/moe/alltoall.cpp
  src/algorithms/moe/config.cpp
  src/algorithms/moe/deepep.cpp
  src/algorithms/moe/dispatcher.cpp
  src/algorithms/moe/experts.cpp
  src/algorithms/moe/gemms.cpp
  src/algorithms/moe/layer.cpp
  src/algorithms/moe/router.cpp
  src/algorithms/ring_attention.cpp
  src/algorithms/ring_schedule.cpp
  src/algorithms/sequence_parallel.cpp
  src/algorithms/ulysses_attention.cpp
  src/architecture.cpp
  src/array.cpp
  src/catalogue/attention_entries.cpp
  src/catalogue/attention_workload.cpp
  src/catalogue/catalogue.cpp
  src/catalogue/conv_entry.cpp
  src/catalogue/entries.cpp
  src/catalogue/float8_linear.cpp
  src/catalogue/input_check.cpp
  src/catalogue/jagged_entry.cpp
  src/catalogue/jagged_workload.cpp
  src/catalogue/linear_entry.cpp
  src/catalogue/mapping.cpp
  src/catalogue/moe_counts.cpp
  src/catalogue/moe_entry.cpp
  src/catalogue/moe_logged_routing.cpp
  src/catalogue/moe_parameters.cpp
  src/catalogue/moe_sample.cpp
  src/catalogue/moe_workload.cpp
  src/catalogue/packed_sequences.cpp
  src/catalogue/scale_shapes.cpp
  src/catalogue/sequence_parallel_entries.cpp
  src/cluster.cpp
  src/cluster_settings.cpp
  src/engine/call.cpp
  src/engine/deadlock.cpp
  src/engine/digesting_executor.cpp
  src/engine/executor.cpp
  src/engine/fault_text.cpp
  src/engine/fibers.cpp
  src/engine/hosted.cpp
  src/engine/memory_tracker.cpp
  src/engine/mismatch.cpp
  src/engine/rank_queue.cpp
  src/engine/run.cpp
  src/engine/workload_of_run.cpp
  src/engine/world.cpp
  src/format.cpp
  src/memory.cpp
  src/memory_limit.cpp
  src/numerics/arithmetic.cpp
  src/numerics/dtype.cpp
  src/numerics/random.cpp
  src/numerics/tensor_cores.cpp
  src/ops/attention.cpp
  src/ops/attention_mask.cpp
  src/ops/convolution.cpp
  src/ops/elementwise.cpp
  src/ops/float8.cpp
  src/ops/group.cpp
  src/ops/matmul.cpp
  src/ops/movement.cpp
  src/ops/rank.cpp
  src/ops/routing.cpp
  src/ops/segments.cpp
  src/ops/tensor.cpp
  src/parameters.cpp
  src/shape.cpp
  src/timing.cpp
  src/trace/diagnose.cpp
  src/trace/kernel.cpp
  src/trace/loop_recorder.cpp
  src/trace/memory_use.cpp
  src/trace/program_builder.cpp
  src/trace/program_sharing.cpp
  src/trace/record_description.cpp
  src/trace/script_recorder.cpp
  src/trace/split_sizes.cpp
  src/trace/trace.cpp
  src/trace/trace_recorder.cpp
  src/units.cpp)
target_link_libraries(twinrank_core PUBLIC Boost::headers fmt::fmt PRIVATE Boost::context twinrank::xxhash)
# Public, since a compiler that fuses a multiplication and an addition changes the bits.
target_compile_options(twinrank_core PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

twinrank_reports(core LIBRARIES Boost::headers fmt::fmt SOURCES
  src/report/markup.cpp
  src/report/report.cpp
  src/report/report_text.cpp)
target_compile_definitions(twinrank_core_reports PRIVATE TWINRANK_VERSION="${PROJECT_VERSION}")

if(TWINRANK_SANITIZERS MATCHES thread)
  target_sources(twinrank_core PRIVATE tests/support/plain_threads.cpp)
  # Boost.Context's own frames begin on one stack and end on another.
  set_source_files_properties(src/engine/fibers.cpp PROPERTIES
                              SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -fno-sanitize=thread)
else()
  target_sources(twinrank_core PRIVATE src/threads.cpp)
  target_link_libraries(twinrank_core PRIVATE TBB::tbb)
endif()

if(TWINRANK_BUILD_TESTS)
  # The scalar reference implementations (twins), and helpers that every folder's tests use.
  add_library(twinrank_test_support STATIC
    tests/support/arrays.cpp
    tests/support/attention_twins.cpp
    tests/support/conv_twins.cpp
    tests/support/moe_twin.cpp
    tests/support/float8_twins.cpp
    tests/support/routing_twins.cpp
    tests/support/tensor_core_results.cpp
    tests/support/twins.cpp)
  target_include_directories(twinrank_test_support PUBLIC tests)
  target_link_libraries(twinrank_test_support PUBLIC twinrank::core GTest::gmock)

  # What every back end must pass. Each links it into its own test program.
  add_library(twinrank_operation_tests OBJECT
    tests/operations/attention_test.cpp
    tests/operations/communication_test.cpp
    tests/operations/convolution_test.cpp
    tests/operations/elementwise_test.cpp
    tests/operations/faults_test.cpp
    tests/operations/float8_test.cpp
    tests/operations/matmul_test.cpp
    tests/operations/moe_test.cpp
    tests/operations/routing_test.cpp
    tests/operations/tensor_core_test.cpp)
  target_compile_options(twinrank_operation_tests PRIVATE ${TWINRANK_QUICK_TO_COMPILE})
  target_link_libraries(twinrank_operation_tests PRIVATE twinrank_test_support)
endif()

twinrank_tests(core SOURCES
  tests/arithmetic_test.cpp
  tests/attention_mask_test.cpp
  tests/catalogue_test.cpp
  tests/inconsistent_input_test.cpp
  tests/tensor_cores_test.cpp
  tests/values_test.cpp
  tests/world_test.cpp)
