#pragma once

// The constants of the trace file that its reader and its writer share.

#include <array>
#include <cstdint>
#include <string_view>

namespace twinrank::data {

constexpr std::string_view kTraceFormat = "twinrank-trace";
constexpr std::int64_t kTraceVersion = 1;

/// A record is any line after the header. The header states the number of records, so a trace past
/// this limit is refused before it is read.
constexpr std::int64_t kMostTraceRecords = std::int64_t{1} << 25;
/// The limit on the steps that one program's loops run after their first rounds. A stream counts
/// its steps in 32 bits.
constexpr std::int64_t kMostRepeatedSteps = std::int64_t{1} << 31;
/// The limit on one rank's streams. A step can wait for every other stream, and trace::Step counts
/// its waits in 16 bits.
constexpr std::int64_t kMostTraceStreams = (1 << 16) - 1;
/// The limit on the streams of all programs together. One short record can name a high stream, so
/// the limit on records alone would not bound their memory.
constexpr std::int64_t kMostStreamsInAllPrograms = std::int64_t{1} << 24;

/// The values of a step's "kind" key, indexed by trace::Step::Kind. An exchange may be a "shift".
constexpr std::array<std::string_view, 8> kStepKindNames = {
    "kernel",      "collective",   "exchange",       "wait",
    "synchronize", "untimed_wait", "optimizer_step", "allocation"};

/// The values of a collective's "op" key, indexed by Reduction. The names are those of PyTorch's
/// ReduceOp.
constexpr std::array<std::string_view, 5> kReductionNames = {"sum", "avg", "max", "min", "product"};

}  // namespace twinrank::data
