twinrank_library(data
  src/clusters.cpp
  src/fixture_reader.cpp
  src/fixture_writer.cpp
  src/hdf5_attributes.cpp
  src/hdf5_datasets.cpp
  src/hdf5_handle.cpp
  src/replacement_file.cpp)
target_link_libraries(twinrank_data PUBLIC twinrank::core PRIVATE HDF5::HDF5)

twinrank_tests(data LIBRARIES twinrank::data HDF5::HDF5 SOURCES
  tests/fixture_test.cpp)
