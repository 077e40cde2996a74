#pragma once

// The predicted time and memory of a run. A step is one operation on one rank: a kernel or a
// communication call.

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace twinrank {

/// Times are integers, so that their sums do not depend on the order of adding.
using Picoseconds = std::chrono::duration<std::int64_t, std::pico>;

/// One source line's share of the critical path: how many of its steps lie on it, and their time.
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

/// The traffic on one link, such as a NIC or an NVLink port.
struct LinkLoad {
  /// Such as "NIC 3 of node 7, in". Empty if nothing was sent.
  std::string name;
  double bytes = 0;
  /// The time that the link needs to carry those bytes, as a fraction of the predicted time.
  double utilisation = 0;

  bool operator==(const LinkLoad&) const = default;
};

/// How the prediction was computed.
struct Solver {
  /// How the bandwidth of links was divided among flows. `none` means that no link was shared.
  enum class Sharing : std::uint8_t { none, exact, approximate };

  /// How many distinct sequences of steps the ranks have.
  int programs = 0;
  /// How many ranks had their timeline simulated. Every other rank was proved to have the same
  /// timeline as one of these ranks.
  int clocks = 0;
  /// The network flows of the simulated ranks. A collective with equal split sizes is one flow.
  std::int64_t flows = 0;
  Sharing sharing = Sharing::none;
  /// Where sharing was approximated, the exact solution is faster by at most this fraction.
  double error_bound = 0;

  bool operator==(const Solver&) const = default;
};

/// One step of one rank on the predicted timeline. A communication step starts when this rank
/// posts it, even if its peers come later.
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
  /// From the start until the last rank has finished.
  Picoseconds time{};
  /// The lowest of the ranks that finish last.
  int slowest_rank = 0;
  /// These three add up to `time`, on the slowest rank: computing, communicating with no compute to
  /// overlap it, and waiting for peers that have not yet posted their side.
  Picoseconds compute_time{};
  Picoseconds exposed_communication_time{};
  Picoseconds idle_time{};
  /// The chain of steps, across ranks, that makes up `time`. The longest part comes first.
  std::vector<PathPart> critical_path;

  /// The most memory that any rank holds at once, inputs included.
  std::int64_t peak_memory_bytes = 0;
  /// The most that any rank holds during its last step.
  std::int64_t final_memory_bytes = 0;
  /// Summed over all ranks. Bytes that cross the spine switches also count as network traffic.
  double nvlink_traffic_bytes = 0;
  double network_traffic_bytes = 0;
  double spine_traffic_bytes = 0;
  LinkLoad busiest_link;
  /// The busiest link of each kind that carries traffic, under "NVLink", "NIC" or "uplinks".
  std::map<std::string, LinkLoad> busiest_by_kind;

  Solver solver;
  /// The collectives, sizes and kernels that lie outside what the cluster was calibrated on.
  std::vector<std::string> extrapolations;
  std::vector<std::string> warnings;
  /// The predicted timeline, which is empty unless `EstimateOptions::trace_ranks` asked for it.
  std::vector<TraceEvent> trace;

  bool operator==(const Prediction&) const = default;
};

}  // namespace twinrank
