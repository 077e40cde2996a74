#pragma once

// Parallel loops on CPU threads, for the float64 references.

#include <cstdint>
#include <functional>

namespace twinrank::validate::references {

/// Calls `work` with 0 to `count` - 1, on all cores.
void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work);

/// The part of one work item that must not run concurrently, such as adding to a shared sum.
using SerialStep = std::function<void()>;

/// Like `in_parallel`, and then runs the returned steps one at a time, in order of their items. A
/// sum that the steps accumulate therefore has the same bits on any number of threads.
void in_parallel_then_in_order(std::int64_t count,
                               const std::function<SerialStep(std::int64_t)>& work);

}  // namespace twinrank::validate::references
