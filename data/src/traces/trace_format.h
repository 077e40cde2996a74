#pragma once

// The constants of the trace file that its reader and its writer share.

#include <array>
#include <cstdint>
#include <string_view>

namespace twinrank::data {

constexpr std::string_view kTraceFormat = "twinrank-trace";
constexpr std::int64_t kTraceVersion = 1;

/// The lines after the header. The header states their number, so a trace past the limit is refused
/// before it is read.
constexpr std::int64_t kMostTraceRecords = std::int64_t{1} << 25;
/// Of one rank.
constexpr std::int64_t kMostTraceStreams = (1 << 16) - 1;

/// In the order of Reduction, as PyTorch's ReduceOp names them.
constexpr std::array<std::string_view, 5> kReductionNames = {"sum", "avg", "max", "min", "product"};

}  // namespace twinrank::data
