# The test that an unhandled number format does not compile. docs/extending.md lists the places.

if(NOT TWINRANK_PYTHON)
  twinrank_skipped_test(formats.All "TWINRANK_PYTHON is OFF")
elseif(TWINRANK_BUILD_TESTS)
  add_test(NAME formats.new_format WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${Python_EXECUTABLE} -B -m pytest -q -rs apps/tests/formats/test_new_format.py)
  set_tests_properties(formats.new_format PROPERTIES TIMEOUT 600 ENVIRONMENT
    "TWINRANK_BUILD=${PROJECT_BINARY_DIR};TWINRANK_NVCC=${CMAKE_CUDA_COMPILER}")
endif()
