twinrank_library(validate
  src/choices.cpp
  src/compare.cpp
  src/digest.cpp
  src/draws/attention.cpp
  src/draws/draft.cpp
  src/draws/layers.cpp
  src/draws/movement.cpp
  src/judge.cpp
  src/recompute.cpp
  src/references/attention.cpp
  src/references/convolution.cpp
  src/references/jagged.cpp
  src/references/linear.cpp
  src/references/moe.cpp
  src/references/sequence_parallel.cpp
  src/subjects.cpp
  src/sweep.cpp)
target_link_libraries(twinrank_validate PUBLIC twinrank::core twinrank::data
                      PRIVATE PkgConfig::xxhash)

twinrank_tests(validate LIBRARIES twinrank::validate twinrank::simulate SOURCES
  tests/compare_test.cpp
  tests/stored_fixtures_test.cpp
  tests/sweep_test.cpp)
