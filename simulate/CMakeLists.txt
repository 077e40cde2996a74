twinrank_library(simulate
  src/backend.cpp
  src/cost/network.cpp
  src/cost/roofline.cpp
  src/cost/timer.cpp
  src/cpu_executor.cpp
  src/estimate.cpp
  src/kernels/attention_backward.cpp
  src/kernels/attention_forward.cpp
  src/kernels/block_pool.cpp
  src/kernels/collectives.cpp
  src/kernels/convolution.cpp
  src/kernels/elementwise.cpp
  src/kernels/matmul.cpp
  src/kernels/movement.cpp
  src/kernels/parallel.cpp
  src/kernels/routing.cpp
  src/kernels/scratch.cpp
  src/kernels/segments.cpp
  src/simd/primitives.cpp)
target_link_libraries(twinrank_simulate PUBLIC twinrank::core PRIVATE hwy::hwy TBB::tbb)
# Highway includes it again for each target.
set_source_files_properties(src/simd/primitives.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

twinrank_tests(simulate LIBRARIES twinrank::simulate twinrank_operation_tests SOURCES
  tests/cost_test.cpp
  tests/same_bits_test.cpp
  tests/variants.cpp)
