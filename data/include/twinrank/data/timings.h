#pragma once

// Readers for measurements from real GPUs: timings for calibration, and MoE routing logs. Both
// throw InputError, with the file and line, for input that they cannot use.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/timing.h"

namespace twinrank::data {

/// The most timings that one file may hold.
constexpr std::size_t kMostTimings = 1'000'000;

/// How an nccl-tests run was launched, for logs that do not say. What a log states takes priority.
struct LogFacts {
  std::optional<Collective> collective;
  std::optional<int> nodes;
  std::optional<int> ranks_per_node;
};

struct TimingFile {
  /// In the file's order.
  std::vector<Timing> timings;
  /// Messages about what was skipped, and why. If `timings` is empty, at least one note says why.
  std::vector<std::string> notes;
  /// The GPU's name from an nccl-tests log, such as "NVIDIA H100 80GB HBM3". Empty for a CSV file.
  std::string gpu_name;
};

/// Reads nccl-tests' output, or a CSV file of timings of collectives or kernels.
/// docs/calibration.md gives the columns.
TimingFile read_timings(const std::filesystem::path& path, const LogFacts& facts = {});

struct RoutingLog {
  /// int64 [ranks, experts]: how many tokens each rank routed to each expert.
  Array counts;
  /// The number of expert columns, if the file has more than one.
  std::optional<std::int64_t> top_k;
};

/// Reads a CSV file with either a row for each token (`rank,expert_0,expert_1,...`) or a row for
/// each count (`rank,expert,count`).
RoutingLog read_routing(const std::filesystem::path& path);

}  // namespace twinrank::data
