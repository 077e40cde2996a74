#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "twinrank/core/internal/threads.h"

namespace twinrank::simulate {

using internal::available_threads;
using internal::with_threads;

/// Throws InputError for a count that `with_threads` should not be given.
void check_thread_count(int threads);

/// About what a task must do, in bytes moved or in vector operations, to be worth a thread's while.
constexpr std::int64_t kTaskCost = std::int64_t{1} << 17;

/// Calls `body(first, end)` on ranges that cover [0, count). It nests, so threads that run out of
/// ranks help with the large operations of others.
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

template <typename Body>
void parallel_each(std::int64_t count, std::int64_t item_cost, const Body& body) {
  parallel_ranges(count, item_cost, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t item = first; item < end; ++item) body(item);
  });
}

}  // namespace twinrank::simulate
