find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS native/computing.cpp native/hosting.cpp
                    native/judging.cpp native/module.cpp native/planning.cpp native/recording.cpp
                    native/storage.cpp native/tracing.cpp)
target_link_libraries(_native PRIVATE twinrank::simulate twinrank::validate twinrank::cuda)
target_compile_options(_native PRIVATE ${TWINRANK_QUICK_TO_COMPILE})
# With a RUNPATH, it would load the system's libstdc++ in place of a conda environment's newer one,
# and torch could not be imported after it.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)
# It is not ours to lint or to warn about.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -w ${TWINRANK_QUICK_TO_COMPILE})

if(SKBUILD)
  include(Wheel.cmake)
  return()
endif()

# Otherwise python/ in the build folder can go on PYTHONPATH: links to the sources, and the module.
set(site ${PROJECT_BINARY_DIR}/python)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${site}/twinrank)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} twinrank/*)
list(FILTER sources EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${site}/twinrank)
foreach(source IN LISTS sources ITEMS study)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${site}/${source} SYMBOLIC)
endforeach()

if(TWINRANK_BUILD_TESTS)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
                  "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
                  RESULT_VARIABLE lacks_torch)
  find_program(TWINRANK_CHROMIUM chromium)
  foreach(name IN ITEMS check_gpu check_gpu_torch
                    package importing readers file_safety manual report traces torch torch_calls
                    torch_faults torch_runs
                    torch_compare torch_functions torch_judging
                    torch_gpu torch_nccl torch_no_values torch_processes torch_steps
                    torch_traces torch_attention torch_moe float8 study messages planning
                    plan_models)
    if(lacks_torch AND name MATCHES "torch|study|plan_models")
      twinrank_skipped_test(python.${name} "${Python_EXECUTABLE} has no torch")
      continue()
    endif()
    if(name STREQUAL report AND NOT TWINRANK_CHROMIUM)
      twinrank_skipped_test(python.report "chromium is not on the PATH")
      continue()
    endif()
    add_test(NAME python.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${Python_EXECUTABLE} -B -m pytest -q apps/python/tests/test_${name}.py)
    set_tests_properties(python.${name} PROPERTIES TIMEOUT 600 ENVIRONMENT_MODIFICATION
      "PYTHONPATH=set:${site};PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    twinrank_test_needs(python.${name} twinrank _native)
  endforeach()
  twinrank_test_needs(python.manual programs)
  twinrank_test_needs(python.check_gpu programs)
endif()
