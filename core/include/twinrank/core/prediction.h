#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace twinrank {

/// Whole numbers, so that sums of times do not depend on their order.
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;

/// The steps that one line of a description has on the critical path.
struct PathPart {
  std::string operation;
  /// "moe.cpp:41"
  std::string site;
  /// For a collective, what NCCL would choose, such as "ring LL128".
  std::string method;
  std::int64_t steps = 0;
  Picoseconds time{};

  bool operator==(const PathPart&) const = default;
};

struct LinkLoad {
  /// "NIC 3 of node 7, in". It is empty if nothing was sent.
  std::string name;
  double bytes = 0;
  /// The share of the whole time that it would take to carry them.
  double utilisation = 0;

  bool operator==(const LinkLoad&) const = default;
};

/// How the prediction was computed.
struct Solver {
  enum class Sharing : std::uint8_t { none, exact, approximate };

  /// How many ranks' descriptions were run, and how many ranks were timed. The rest were proved
  /// to be like them.
  int programs = 0;
  int clocks = 0;
  /// Those of the ranks that were timed. An even collective counts as one.
  std::int64_t flows = 0;
  Sharing sharing = Sharing::none;
  /// No exact solution ends any approximated set of flows sooner by more than this share.
  double error_bound = 0;

  bool operator==(const Solver&) const = default;
};

/// One step of one rank. For communication it starts when the rank is ready, not its peers.
struct TraceEvent {
  int rank = 0;
  /// 0 is the compute stream.
  int stream = 0;
  std::string operation;
  std::string site;
  Picoseconds start{};
  Picoseconds end{};
  bool is_critical = false;

  bool operator==(const TraceEvent&) const = default;
};

/// What the cost model expects of production kernels and NCCL on a cluster. It is not measured.
struct Prediction {
  /// Until the last rank is done.
  Picoseconds time{};
  /// The lowest of the ranks that finish last.
  int slowest_rank = 0;
  /// That rank's `time`: computing, only communicating, and only waiting for peers to be ready.
  Picoseconds compute_time{};
  Picoseconds exposed_communication_time{};
  Picoseconds idle_time{};
  /// The chain of steps, across ranks, that makes up `time`. The longest part comes first.
  std::vector<PathPart> critical_path;

  /// On the rank that holds the most, inputs included.
  std::int64_t peak_memory_bytes = 0;
  /// The same during a description's last step.
  std::int64_t final_memory_bytes = 0;
  /// Summed over all ranks. The spine's are among the network's.
  double nvlink_traffic_bytes = 0;
  double network_traffic_bytes = 0;
  double spine_traffic_bytes = 0;
  LinkLoad busiest_link;
  /// The same for each of "NVLink", "NIC" and "uplinks" that carries anything.
  std::map<std::string, LinkLoad> busiest_by_kind;

  Solver solver;
  /// Where it goes beyond what the cluster was calibrated on.
  std::vector<std::string> extrapolations;
  std::vector<std::string> warnings;
  /// Empty unless it was asked for.
  std::vector<TraceEvent> trace;

  bool operator==(const Prediction&) const = default;
};

}  // namespace twinrank
