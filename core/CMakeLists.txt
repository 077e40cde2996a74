twinrank_library(core
  src/algorithm.cpp
  src/algorithms/moe.cpp
  src/algorithms/ring_attention.cpp
  src/array.cpp
  src/catalogue/entries.cpp
  src/catalogue/input_check.cpp
  src/catalogue/moe_entry.cpp
  src/catalogue/moe_workload.cpp
  src/catalogue/ring_attention_entry.cpp
  src/dtype.cpp
  src/engine/call.cpp
  src/engine/deadlock.cpp
  src/engine/fault_text.cpp
  src/engine/fibers.cpp
  src/engine/members.cpp
  src/engine/mismatch.cpp
  src/engine/rank_queue.cpp
  src/engine/run.cpp
  src/engine/world.cpp
  src/format.cpp
  src/memory.cpp
  src/ops/attention.cpp
  src/ops/elementwise.cpp
  src/ops/group.cpp
  src/ops/matmul.cpp
  src/ops/movement.cpp
  src/ops/rank.cpp
  src/ops/routing.cpp
  src/ops/tensor.cpp
  src/parameters.cpp
  src/random.cpp
  src/shape.cpp)
target_link_libraries(twinrank_core PUBLIC Boost::headers fmt::fmt PRIVATE Boost::context)
# Public, since a compiler that fuses a multiplication and an addition changes the bits.
target_compile_options(twinrank_core PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
