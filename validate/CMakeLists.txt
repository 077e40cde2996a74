twinrank_library(validate
  src/compare.cpp
  src/digest.cpp
  src/recompute.cpp)
target_link_libraries(twinrank_validate PUBLIC twinrank::core twinrank::data
                      PRIVATE PkgConfig::xxhash)

twinrank_tests(validate LIBRARIES twinrank::validate twinrank::simulate SOURCES
  tests/compare_test.cpp
  tests/stored_fixtures_test.cpp)
