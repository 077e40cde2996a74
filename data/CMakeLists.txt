twinrank_library(data
  src/clusters/cluster_reader.cpp
  src/clusters/cluster_writer.cpp
  src/clusters/clusters.cpp
  src/clusters/key_comments.cpp
  src/files/csv_rows.cpp
  src/files/csv_table.cpp
  src/files/file_uses.cpp
  src/files/nesting.cpp
  src/files/replacement_file.cpp
  src/files/text_file.cpp
  src/files/text_reader.cpp
  src/fixtures/fixture_file.cpp
  src/fixtures/fixture_reader.cpp
  src/fixtures/fixture_writer.cpp
  src/fixtures/hdf5_attributes.cpp
  src/fixtures/hdf5_datasets.cpp
  src/fixtures/hdf5_handle.cpp
  src/fixtures/hdf5_types.cpp
  src/fixtures/operation_table.cpp
  src/models/blocks.cpp
  src/models/layers.cpp
  src/models/model_config.cpp
  src/models/model_reader.cpp
  src/models/model_types.cpp
  src/models/models.cpp
  src/models/unmodelled.cpp
  src/timings/nccl_tests_json.cpp
  src/timings/nccl_tests_lines.cpp
  src/timings/nccl_tests_log.cpp
  src/timings/nccl_tests_ranks.cpp
  src/timings/routing_log.cpp
  src/timings/timing_files.cpp
  src/timings/timing_rows.cpp
  src/timings/timings.cpp
  src/traces/gzip_lines.cpp
  src/traces/json_field.cpp
  src/traces/program_reader.cpp
  src/traces/trace_reader.cpp
  src/traces/trace_writer.cpp)
target_link_libraries(twinrank_data PUBLIC twinrank::core
                      PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus ZLIB::ZLIB)

# The presets and models are compiled in.
foreach(name dgx-a100 dgx-h100 dgx-h200 dgx-b200 gb200-nvl72 aws-p5 dgx-b300 gb300-nvl72 l40s-pcie)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS clusters/${name}.toml)
  file(READ clusters/${name}.toml text)
  string(APPEND preset_texts "R\"toml(${text})toml\",\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS models.json model_types.json)
file(READ models.json models_text)
file(READ model_types.json model_types_text)
configure_file(src/preset_texts.h.in generated/preset_texts.h @ONLY)
target_include_directories(twinrank_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

twinrank_tests(data LIBRARIES twinrank::data HDF5::HDF5 ZLIB::ZLIB SOURCES
  tests/cluster_test.cpp
  tests/csv_rows_test.cpp
  tests/fixture_test.cpp
  tests/models_test.cpp
  tests/nccl_tests_test.cpp
  tests/text_reader_test.cpp
  tests/timing_rows_test.cpp
  tests/timings_test.cpp
  tests/trace_file_test.cpp)
