if(TWINRANK_FUZZ)
  # One small file is all that it needs of validate, whose references are slow to compile.
  add_executable(twinrank-fuzz parsers.cpp ${PROJECT_SOURCE_DIR}/validate/src/rounding.cpp)
  target_include_directories(twinrank-fuzz PRIVATE ${PROJECT_SOURCE_DIR}/validate/include)
  target_link_libraries(twinrank-fuzz PRIVATE twinrank::data)
  target_link_options(twinrank-fuzz PRIVATE -fsanitize=fuzzer)
elseif(TWINRANK_BUILD_BENCHMARKS)
  # For lint, which reads what is compiled.
  add_library(twinrank_fuzz_parsers OBJECT parsers.cpp)
  target_link_libraries(twinrank_fuzz_parsers PRIVATE twinrank::validate)
endif()
