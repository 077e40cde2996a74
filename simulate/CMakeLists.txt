twinrank_library(simulate
  src/cost/calibration/accuracy.cpp
  src/cost/calibration/benchmarked_layers.cpp
  src/cost/calibration/calibrate.cpp
  src/cost/calibration/cluster_fit.cpp
  src/cost/calibration/hardware_check.cpp
  src/cost/calibration/placed_run.cpp
  src/cost/calibration/robust_fit.cpp
  src/cost/network/flows.cpp
  src/cost/network/group_layout.cpp
  src/cost/network/max_min.cpp
  src/cost/network/rack_placement.cpp
  src/cost/network/topology.cpp
  src/cost/prices/attention.cpp
  src/cost/prices/deepep.cpp
  src/cost/prices/gemm.cpp
  src/cost/prices/kernel_evidence.cpp
  src/cost/prices/kernels.cpp
  src/cost/prices/nccl.cpp
  src/cost/prices/nccl_sends.cpp
  src/cost/replay/clocks.cpp
  src/cost/replay/communicators.cpp
  src/cost/replay/explain.cpp
  src/cost/replay/folding.cpp
  src/cost/replay/history.cpp
  src/cost/replay/lockstep.cpp
  src/cost/replay/replay.cpp
  src/cost/replay/shift_rounds.cpp
  src/cost/replay/traffic.cpp
  src/cost/script/caching_allocator.cpp
  src/cost/script/memory_profile.cpp
  src/cost/script/script_load.cpp
  src/cost/script/step_profile.cpp
  src/cost/usage.cpp
  src/cpu/backend.cpp
  src/cpu/cpu_executor.cpp
  src/cpu/forecast.cpp
  src/cpu/kernels/attention_backward.cpp
  src/cpu/kernels/attention_forward.cpp
  src/cpu/kernels/attention_rows.cpp
  src/cpu/kernels/block_pool.cpp
  src/cpu/kernels/collectives.cpp
  src/cpu/kernels/convolution.cpp
  src/cpu/kernels/elementwise.cpp
  src/cpu/kernels/matmul.cpp
  src/cpu/kernels/movement.cpp
  src/cpu/kernels/router.cpp
  src/cpu/kernels/quantize.cpp
  src/cpu/kernels/routing.cpp
  src/cpu/kernels/scaled_matmul.cpp
  src/cpu/kernels/scratch.cpp
  src/cpu/kernels/segments.cpp
  src/cpu/simd/primitives.cpp
  src/estimate.cpp
  src/hosted.cpp)
target_link_libraries(twinrank_simulate PUBLIC twinrank::core
                      PRIVATE Eigen3::Eigen hwy::hwy tomlplusplus::tomlplusplus)
# Highway includes it again for each target.
set_source_files_properties(src/cpu/simd/primitives.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The planner is a unity build of its own, so that it compiles beside the rest of the library.
add_library(twinrank_planning OBJECT
  src/planning/caveats.cpp
  src/planning/choice.cpp
  src/planning/framework.cpp
  src/planning/job_checks.cpp
  src/planning/layers/attention.cpp
  src/planning/layers/blocks.cpp
  src/planning/layers/core_attention.cpp
  src/planning/layers/gemms.cpp
  src/planning/layers/linear.cpp
  src/planning/layers/linear_attention.cpp
  src/planning/layers/moe.cpp
  src/planning/layers/parameter_count.cpp
  src/planning/layers/recorder.cpp
  src/planning/layers/units.cpp
  src/planning/layout.cpp
  src/planning/plan_sweep.cpp
  src/planning/plan_training.cpp
  src/planning/schedules/chunks.cpp
  src/planning/schedules/pipeline.cpp
  src/planning/schedules/schedule_table.cpp
  src/planning/schedules/schedule_time.cpp
  src/planning/search/gpu_count_search.cpp
  src/planning/search/layout_rules.cpp
  src/planning/search/layout_search.cpp
  src/planning/search/layout_space.cpp
  src/planning/search/pins.cpp
  src/planning/search/recomputation.cpp
  src/planning/step/data_parallel.cpp
  src/planning/step/hardware.cpp
  src/planning/step/network.cpp
  src/planning/step/priced_model.cpp
  src/planning/step/step_explanation.cpp
  src/planning/step/step_memory.cpp
  src/planning/step/step_parts.cpp
  src/planning/step/step_time.cpp
  src/planning/step/unit_cost.cpp
  src/planning/training_options.cpp
  src/planning/whole_run.cpp)
target_include_directories(twinrank_planning PRIVATE include src ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(twinrank_planning PRIVATE twinrank::core tomlplusplus::tomlplusplus)
target_sources(twinrank_simulate PRIVATE $<TARGET_OBJECTS:twinrank_planning>)

# The frameworks are compiled in.
foreach(name common megatron torchtitan eager)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS frameworks/${name}.toml)
  file(READ frameworks/${name}.toml ${name}_text)
  if(NOT name STREQUAL common)
    string(APPEND framework_texts "std::pair(\"${name}\", R\"toml(${${name}_text})toml\"),\n")
  endif()
endforeach()
configure_file(src/framework_texts.h.in generated/framework_texts.h @ONLY)
# Apart from the rest, so that new constants compile only this file again.
set_source_files_properties(src/planning/framework.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS ${TWINRANK_QUICK_TO_COMPILE})

twinrank_reports(simulate LIBRARIES twinrank::core SOURCES
  src/planning/emit/command_line.cpp
  src/planning/emit/launch_arguments.cpp
  src/planning/emit/megatron.cpp
  src/planning/emit/megatron_model.cpp
  src/planning/emit/torchtitan.cpp
  src/planning/emit/torchtitan_recipe.cpp
  src/report/accuracy_report.cpp
  src/report/charts.cpp
  src/report/perfetto_timeline.cpp
  src/report/plan_charts.cpp
  src/report/plan_html.cpp
  src/report/plan_report.cpp
  src/report/plan_sentences.cpp
  src/report/plan_summary.cpp
  src/report/plan_tables.cpp
  src/report/prediction_report.cpp
  src/report/script_html.cpp
  src/report/script_report.cpp)

twinrank_tests(simulate LIBRARIES twinrank::simulate twinrank::data twinrank_operation_tests SOURCES
  tests/accuracy_test.cpp
  tests/attention_cost_test.cpp
  tests/calibration_test.cpp
  tests/cost_test.cpp
  tests/flows_test.cpp
  tests/folding_test.cpp
  tests/kernel_prices_test.cpp
  tests/large_all_to_all_test.cpp
  tests/large_job_test.cpp
  tests/long_ring_test.cpp
  tests/moe_cost_test.cpp
  tests/network_test.cpp
  tests/same_bits_test.cpp
  tests/trace_test.cpp
  tests/variants.cpp)

twinrank_tests(planning LIBRARIES twinrank::simulate twinrank::data SOURCES
  tests/emit_test.cpp
  tests/planning_test.cpp
  tests/published_steps_test.cpp
  tests/report_test.cpp
  tests/schedule_test.cpp
  tests/training_step_test.cpp
  tests/whole_step_test.cpp)

if(NOT simgrid_FOUND)
  twinrank_skipped_test(simgrid.All "SimGrid was not found")
elseif(TWINRANK_SANITIZERS)
  twinrank_skipped_test(simgrid.All "SimGrid is not built with the sanitizers")
else()
  twinrank_tests(simgrid LIBRARIES twinrank::simulate PkgConfig::simgrid SOURCES tests/simgrid_test.cpp)
endif()
