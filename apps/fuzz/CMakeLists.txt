if(TWINRANK_FUZZ)
  # The fuzzer needs only one small file of validate/, and the rest is slow to compile.
  add_executable(twinrank-fuzz parsers.cpp ${PROJECT_SOURCE_DIR}/validate/src/judge/rounding.cpp)
  target_include_directories(twinrank-fuzz PRIVATE ${PROJECT_SOURCE_DIR}/validate/include)
  target_link_libraries(twinrank-fuzz PRIVATE twinrank::data twinrank::simulate ZLIB::ZLIB)
  target_link_options(twinrank-fuzz PRIVATE -fsanitize=fuzzer)
elseif(TWINRANK_BUILD_BENCHMARKS)
  # clang-tidy checks only files that the build compiles, so the lint build compiles this one too.
  add_library(twinrank_fuzz_parsers OBJECT parsers.cpp)
  target_link_libraries(twinrank_fuzz_parsers PRIVATE twinrank::validate twinrank::simulate ZLIB::ZLIB)
endif()
