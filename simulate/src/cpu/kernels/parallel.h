#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "twinrank/core/internal/threads.h"

namespace twinrank::simulate {

using internal::available_threads;
using internal::with_threads;

/// Throws InputError for a thread count that is negative or too large.
void check_thread_count(int threads);

/// The least work that is worth handing to another thread. Costs are rough counts of bytes moved or
/// of vector operations. They decide only how loops are split, and never affect a result.
constexpr std::int64_t kTaskCost = std::int64_t{1} << 17;

/// Calls `body(first, end)` in parallel, on ranges that cover [0, count). Calls may nest, so a
/// thread with no rank left to run helps with another rank's large operation.
template <typename Body>
void parallel_ranges(std::int64_t count, std::int64_t item_cost, const Body& body) {
  const std::int64_t grain =
      std::max<std::int64_t>(kTaskCost / std::max<std::int64_t>(item_cost, 1), 1);
  if (count > grain) {
    internal::split_among_threads(count, grain, std::cref(body));
  } else if (count > 0) {
    body(0, count);
  }
}

/// Like `parallel_ranges`, but calls `body(item)` for each item.
template <typename Body>
void parallel_each(std::int64_t count, std::int64_t item_cost, const Body& body) {
  parallel_ranges(count, item_cost, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t item = first; item < end; ++item) body(item);
  });
}

}  // namespace twinrank::simulate
