twinrank_library(validate
  src/catalogue/assess.cpp
  src/catalogue/generators/attention.cpp
  src/catalogue/generators/case_builder.cpp
  src/catalogue/generators/communication.cpp
  src/catalogue/generators/layers.cpp
  src/catalogue/hints/alternatives.cpp
  src/catalogue/hints/attention.cpp
  src/catalogue/hints/attention_logits.cpp
  src/catalogue/hints/attention_masks.cpp
  src/catalogue/hints/attention_rows.cpp
  src/catalogue/hints/search.cpp
  src/catalogue/hints/text.cpp
  src/catalogue/low_precision.cpp
  src/catalogue/record.cpp
  src/catalogue/records.cpp
  src/catalogue/references/all_gather_linear.cpp
  src/catalogue/references/attention.cpp
  src/catalogue/references/attention_head.cpp
  src/catalogue/references/attention_mask.cpp
  src/catalogue/references/attention_scores.cpp
  src/catalogue/references/convolution.cpp
  src/catalogue/references/error_model.cpp
  src/catalogue/references/float64_gemm.cpp
  src/catalogue/references/jagged.cpp
  src/catalogue/references/linear_layer.cpp
  src/catalogue/references/matrix.cpp
  src/catalogue/references/moe.cpp
  src/catalogue/references/parallel.cpp
  src/catalogue/references/references.cpp
  src/catalogue/references/routing.cpp
  src/catalogue/references/sequence_parallel.cpp
  src/catalogue/references/sharded_sequence.cpp
  src/catalogue/shares.cpp
  src/catalogue/stored_outputs.cpp
  src/judge/assumed_variances.cpp
  src/judge/choices.cpp
  src/judge/compare.cpp
  src/judge/compare_files.cpp
  src/judge/digest.cpp
  src/judge/elements.cpp
  src/judge/first_failure.cpp
  src/judge/judge.cpp
  src/judge/layout.cpp
  src/judge/misplacement.cpp
  src/judge/patterns.cpp
  src/judge/rounding.cpp
  src/judge/roundoff.cpp
  src/judge/scaling.cpp
  src/judge/shard.cpp
  src/judge/summary.cpp
  src/judge/sweep.cpp
  src/judge/verdict_text.cpp)
target_link_libraries(twinrank_validate PUBLIC twinrank::core twinrank::data
                      PRIVATE hwy::hwy PkgConfig::xxhash)
# Highway includes this file again for each instruction set, which a unity build cannot do.
set_source_files_properties(src/catalogue/references/float64_gemm.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

twinrank_reports(validate LIBRARIES twinrank::data SOURCES
  src/report/comparison_report.cpp
  src/report/error_map_figure.cpp
  src/report/validation_html.cpp
  src/report/validation_json.cpp
  src/report/validation_junit.cpp
  src/report/validation_report.cpp
  src/report/validation_text.cpp)

twinrank_tests(validate LIBRARIES twinrank::validate twinrank::simulate SOURCES
  tests/assess_test.cpp
  tests/attention_test.cpp
  tests/compare_files_test.cpp
  tests/compare_test.cpp
  tests/judge_test.cpp
  tests/record_test.cpp
  tests/report_test.cpp
  tests/stored_fixtures_test.cpp
  tests/sweep_test.cpp
  tests/user_algorithm_test.cpp)
