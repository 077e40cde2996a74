#pragma once

// Cuts an elementwise operation into chunks that fit in the L1 cache, and runs them in parallel.

#include <algorithm>
#include <span>

#include "cpu/kernels/parallel.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

/// Consecutive elements of an elementwise operation, from index `first`, with three float32 scratch
/// buffers of the chunk's length.
struct Chunk {
  std::int64_t first = 0;
  std::span<float> a, b, c;
};

/// Calls `body(chunk)` in parallel, on chunks that cover [0, elements). A chunk's three buffers
/// total 12 KiB. `cost_per_element` is a rough count of bytes moved, for splitting the work over
/// threads.
template <typename Body>
void for_each_chunk(std::int64_t elements, std::int64_t cost_per_element, const Body& body) {
  constexpr std::int64_t kChunkElements = 1024;
  parallel_each(internal::divide_up(elements, kChunkElements), kChunkElements * cost_per_element,
                [&](std::int64_t index) {
                  const std::int64_t first = index * kChunkElements;
                  const std::int64_t length = std::min(kChunkElements, elements - first);
                  Scratch scratch;
                  body(Chunk{first, scratch.row(length), scratch.row(length), scratch.row(length)});
                });
}

}  // namespace twinrank::simulate
