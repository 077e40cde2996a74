#pragma once

#include <cstdint>
#include <string_view>

namespace twinrank::internal {

/// The least of the machine's memory, its container's limit, and `ulimit -v` and `-d`.
std::int64_t usable_memory_bytes();

/// 0 where the system does not say.
std::int64_t resident_memory_bytes();

constexpr std::string_view kEstimateInstead =
    "use smaller sizes, or `twinrank estimate`, which holds no values";

/// Throws ResourceError if that is more than can be used. `need` reads as in "the inputs take".
void require_memory(std::string_view need, double size_bytes, std::string_view remedy);

}  // namespace twinrank::internal
