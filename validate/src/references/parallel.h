#pragma once

#include <cstdint>
#include <functional>

namespace twinrank::validate::references {

/// Calls `work` with 0 to `count` - 1, on all cores.
void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work);

/// What remains to be done with one call's result.
using Sequel = std::function<void()>;

/// Like `in_parallel`, and runs the sequels one at a time, in order. What they sum then has the
/// same bits on any number of threads.
void in_parallel_then_in_order(std::int64_t count, const std::function<Sequel(std::int64_t)>& work);

}  // namespace twinrank::validate::references
