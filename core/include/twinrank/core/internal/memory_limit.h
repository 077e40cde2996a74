#pragma once

// How much host memory this process may use, so that a run that cannot fit fails with a message
// instead of being killed by the kernel.

#include <cstdint>
#include <string_view>

namespace twinrank::internal {

/// The smallest of the machine's memory, the container's limit, `ulimit -v` and `ulimit -d`.
std::int64_t usable_memory_bytes();

/// This process's resident set size, or 0 if the system does not report it.
std::int64_t resident_memory_bytes();

/// The usual remedy for `require_memory`.
constexpr std::string_view kEstimateInstead =
    "use smaller sizes, or `twinrank estimate`, which holds no values";

/// Throws ResourceError if `size_bytes` exceeds `usable_memory_bytes()`. `need` starts the message,
/// and the size follows it: "the inputs take".
void require_memory(std::string_view need, double size_bytes, std::string_view remedy);

}  // namespace twinrank::internal
