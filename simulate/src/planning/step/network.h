#pragma once

// The time of a step's collectives. All groups along one axis of the mesh run at once, so the worst
// placed of them is priced, with its share of the links.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "cost/network/group_layout.h"
#include "cost/usage.h"
#include "planning/layers/recording.h"
#include "planning/memo.h"
#include "planning/step/hardware.h"

namespace twinrank::simulate {

/// The groups of `size` ranks that lie `stride` apart.
struct GroupShape {
  auto operator<=>(const GroupShape&) const = default;

  int size = 1;
  int stride = 1;
};

struct CallTime {
  void add(const CallTime& other, double times = 1) {
    seconds += times * other.seconds;
    extrapolated_seconds += times * other.extrapolated_seconds;
  }

  double seconds = 0;
  /// `seconds`, times how often the largest measured node count must double to reach the group's.
  double extrapolated_seconds = 0;
};

/// What the calls of a step put on the links, and which timings their prices rest on.
struct TrafficLog {
  struct Link {
    double bytes = 0;
    double busy_seconds = 0;
  };

  /// The busiest link of each kind, by names such as "NIC, for data parallelism".
  std::map<std::string, Link> links;
  Usage usage;
  bool has_deepep = false;
};

/// Where to log a call, if anywhere.
struct LogEntry {
  LogEntry repeated(double more_times) const { return {log, purpose, times * more_times}; }

  TrafficLog* log = nullptr;
  const char* purpose = "";
  double times = 1;
};

/// Any thread may use it.
class Network {
 public:
  explicit Network(const Cluster& cluster) : cluster_(cluster) {}

  /// `bytes` is nccl-tests' size. A group of one rank takes no time.
  CallTime time_of(Collective collective, GroupShape group, Placement placement, double bytes,
                   const LogEntry& entry = {});
  CallTime time_of(const DeepEpCall& call, GroupShape group, Placement placement,
                   const LogEntry& entry = {});

 private:
  /// The busiest link of a kind, for one unit of a pattern's traffic.
  struct BusiestLink {
    const char* kind = "";
    bool is_network = false;
    double load = 0;
    double bytes_per_second = 0;
  };

  struct PlacedGroup {
    const Cluster* view = nullptr;
    std::unique_ptr<const GroupLayout> layout;
    std::vector<BusiestLink> busiest;
  };

  const PlacedGroup& placed(GroupShape group, Placement placement, Pattern pattern);
  static PlacedGroup place(const Cluster& view, int size, bool may_straddle, Pattern pattern);

  const Cluster& cluster_;
  Memo<std::pair<int, int>, Cluster> views_;
  Memo<std::tuple<GroupShape, Placement, Pattern>, PlacedGroup> groups_;
};

}  // namespace twinrank::simulate
