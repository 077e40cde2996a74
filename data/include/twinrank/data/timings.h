#pragma once

// Reading what benchmarks and training jobs have logged. Every function throws InputError.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/timing.h"

namespace twinrank::data {

/// In one file.
constexpr std::size_t kMostTimings = 1'000'000;

/// For a log of nccl-tests that does not state them.
struct LogFacts {
  std::optional<Collective> collective;
  std::optional<int> nodes;
  std::optional<int> ranks_per_node;
};

struct TimingFile {
  /// In the file's order.
  std::vector<Timing> timings;
  /// What was left out, and why. There is one at least if there are no timings.
  std::vector<std::string> notes;
  /// As a log names it.
  std::string gpu_name;
};

/// The output of nccl-tests, or a CSV file of collectives, matrix products or attention.
TimingFile read_timings(const std::filesystem::path& path, const LogFacts& facts = {});

struct RoutingLog {
  /// [ranks, experts]
  Array counts;
  /// Where a row has several choices: how many.
  std::optional<std::int64_t> top_k;
};

/// A CSV file of tokens' choices of experts, or of their counts.
RoutingLog read_routing(const std::filesystem::path& path);

}  // namespace twinrank::data
