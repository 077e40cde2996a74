# The tests that what worked with each past release still works. docs/releases.md describes them.

if(NOT TWINRANK_PYTHON)
  twinrank_skipped_test(release.All "TWINRANK_PYTHON is OFF")
elseif(TWINRANK_BUILD_TESTS)
  foreach(name IN ITEMS conda cpp interface predictions)
    add_test(NAME release.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${Python_EXECUTABLE} -B -m pytest -q apps/tests/release/test_${name}.py)
    set_tests_properties(release.${name} PROPERTIES TIMEOUT 600 ENVIRONMENT
      "PYTHONPATH=${PROJECT_BINARY_DIR}/python;TWINRANK_BUILD=${PROJECT_BINARY_DIR}")
    twinrank_test_needs(release.${name} twinrank _native)
  endforeach()
endif()
