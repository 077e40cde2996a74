# All that building twinrank needs, from conda-forge and without root. See docs/installing.md.
name: twinrank
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cxx-compiler
  - ccache
  - cmake >=3.25
  - ninja
  - eigen >=3.4
  - fmt >=9
  - hdf5 >=1.10.7
  - libboost-devel >=1.74
  - libhwy >=1.0
  - nlohmann_json >=3.11
  - tbb-devel >=2021
  - tomlplusplus >=3
  - xxhash >=0.8
  - zlib
  - python >=3.10
  - pip
  # Only the tests need these.
  - gmock
  - gtest
  - pkg-config
