twinrank_library(data
  src/cluster_reader.cpp
  src/cluster_writer.cpp
  src/clusters.cpp
  src/csv_rows.cpp
  src/csv_table.cpp
  src/fixture_file.cpp
  src/fixture_reader.cpp
  src/fixture_writer.cpp
  src/hdf5_attributes.cpp
  src/hdf5_datasets.cpp
  src/hdf5_handle.cpp
  src/model_config.cpp
  src/model_types.cpp
  src/models.cpp
  src/nccl_tests_lines.cpp
  src/nccl_tests_log.cpp
  src/nesting.cpp
  src/operation_table.cpp
  src/replacement_file.cpp
  src/routing_log.cpp
  src/text_file.cpp
  src/text_reader.cpp
  src/timings.cpp)
target_link_libraries(twinrank_data PUBLIC twinrank::core
                      PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus ${TWINRANK_LIBCSV})

# The presets and models are compiled in.
foreach(name dgx-a100 dgx-h100 dgx-h200 dgx-b200 gb200-nvl72 aws-p5)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS clusters/${name}.toml)
  file(READ clusters/${name}.toml text)
  string(APPEND preset_texts "R\"toml(${text})toml\",\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS models.json)
file(READ models.json models_text)
configure_file(src/preset_texts.h.in generated/preset_texts.h @ONLY)
target_include_directories(twinrank_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

twinrank_tests(data LIBRARIES twinrank::data HDF5::HDF5 SOURCES
  tests/cluster_test.cpp
  tests/fixture_test.cpp
  tests/models_test.cpp
  tests/text_reader_test.cpp
  tests/timings_test.cpp)
