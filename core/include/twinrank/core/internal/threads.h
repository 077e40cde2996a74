#pragma once

#include <cstdint>
#include <functional>

namespace twinrank::internal {

/// Runs `body`, and lets `split_among_threads` use `threads` threads inside it. 0 means one per
/// core.
void with_threads(int threads, const std::function<void()>& body);

/// How many threads `split_among_threads` would use here.
int available_threads();

/// Calls `body(first, end)` in parallel, on ranges that together cover [0, count). Calls may nest.
/// A range of `grain` items or fewer is not split further.
void split_among_threads(std::int64_t count, std::int64_t grain,
                         const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace twinrank::internal
