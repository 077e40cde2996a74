# twinrank_library(NAME SOURCE...) makes twinrank::NAME from the calling folder.
function(twinrank_library name)
  add_library(twinrank_${name} STATIC ${ARGN})
  add_library(twinrank::${name} ALIAS twinrank_${name})
  set_target_properties(twinrank_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(twinrank_${name} PRIVATE src
                             PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_compile_features(twinrank_${name} PUBLIC cxx_std_20)
endfunction()

# twinrank_reports(NAME SOURCES FILE... LIBRARIES TARGET...) adds report code to twinrank::NAME.
# That code only formats text, and the JSON library's templates are slow to optimise, so the files
# are compiled apart from the rest of the library, and at a lower level of optimisation.
function(twinrank_reports name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  set(objects twinrank_${name}_reports)
  add_library(${objects} OBJECT ${arg_SOURCES})
  target_include_directories(${objects} PRIVATE include src)
  target_compile_options(${objects} PRIVATE ${TWINRANK_QUICK_TO_COMPILE})
  target_link_libraries(${objects} PRIVATE ${arg_LIBRARIES} nlohmann_json::nlohmann_json)
  target_sources(twinrank_${name} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

# twinrank_tests(NAME SOURCES FILE... LIBRARIES TARGET... [LAUNCHER WORD...]) makes NAME_tests,
# which CTest runs. Tests may include the folder's private headers.
function(twinrank_tests name)
  if(NOT TWINRANK_BUILD_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LAUNCHER")
  add_executable(${name}_tests ${arg_SOURCES})
  target_include_directories(${name}_tests PRIVATE src)
  target_compile_definitions(${name}_tests PRIVATE
                             TWINRANK_FIXTURES="${PROJECT_SOURCE_DIR}/data/fixtures"
                             TWINRANK_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  target_compile_options(${name}_tests PRIVATE ${TWINRANK_QUICK_TO_COMPILE})
  target_link_libraries(${name}_tests PRIVATE ${arg_LIBRARIES} twinrank_test_support GTest::gtest_main)
  if(arg_LAUNCHER)
    set_property(TARGET ${name}_tests PROPERTY CROSSCOMPILING_EMULATOR ${arg_LAUNCHER})
  endif()
  gtest_discover_tests(${name}_tests TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

# twinrank_test_needs(TEST TARGET...) names the targets that a test uses besides those on its command
# line, so that `./dev test PATTERN` and `./dev check` build them.
function(twinrank_test_needs test)
  set_property(TEST ${test} APPEND PROPERTY NEEDS_TARGETS ${ARGN})
endfunction()

# twinrank_skipped_test(NAME REASON) stands for tests that cannot be built, so that CTest lists them.
function(twinrank_skipped_test name reason)
  if(TWINRANK_BUILD_TESTS)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: ")
  endif()
endfunction()
