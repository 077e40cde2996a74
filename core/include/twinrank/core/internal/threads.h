#pragma once

#include <cstdint>
#include <functional>

namespace twinrank::internal {

/// Runs `body` with that many threads at its disposal; 0 means one a core.
void with_threads(int threads, const std::function<void()>& body);

int available_threads();

/// Calls `body(first, end)` on ranges that cover [0, count). It nests. A range of `grain` items or
/// fewer is not split.
void split_among_threads(std::int64_t count, std::int64_t grain,
                         const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace twinrank::internal
