twinrank_library(validate
  src/assess/assess.cpp
  src/assess/hints.cpp
  src/assess/layout.cpp
  src/assess/low_precision.cpp
  src/assess/misplacement.cpp
  src/assess/patterns.cpp
  src/assess/scaling.cpp
  src/assess/shard.cpp
  src/assess/stored_outputs.cpp
  src/assess/summary.cpp
  src/choices.cpp
  src/compare.cpp
  src/compare_files.cpp
  src/digest.cpp
  src/draws/attention.cpp
  src/draws/draft.cpp
  src/draws/layers.cpp
  src/draws/movement.cpp
  src/elements.cpp
  src/judge.cpp
  src/references/attention.cpp
  src/references/attention_head.cpp
  src/references/convolution.cpp
  src/references/dense_layer.cpp
  src/references/dense_product.cpp
  src/references/jagged.cpp
  src/references/linear.cpp
  src/references/matrix.cpp
  src/references/moe.cpp
  src/references/noise.cpp
  src/references/parallel.cpp
  src/references/references.cpp
  src/references/routing.cpp
  src/references/sequence_parallel.cpp
  src/rounding.cpp
  src/subjects.cpp
  src/sweep.cpp)
target_link_libraries(twinrank_validate PUBLIC twinrank::core twinrank::data
                      PRIVATE hwy::hwy PkgConfig::xxhash)
# Highway includes it again for each target.
set_source_files_properties(src/references/dense_product.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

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
  tests/compare_files_test.cpp
  tests/compare_test.cpp
  tests/report_test.cpp
  tests/stored_fixtures_test.cpp
  tests/sweep_test.cpp)
