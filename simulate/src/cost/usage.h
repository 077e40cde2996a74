#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "cost/network/group_layout.h"

namespace twinrank::simulate {

/// The largest node count and the smallest message of each collective, within and across NVLink
/// domains. Calibration stores this range for its timings in the cluster. A prediction compares its
/// own range with the stored one, to warn where it extrapolates.
class Usage {
 public:
  void note(Collective collective, const GroupLayout& layout, double size_bytes) {
    note(collective, layout.domains > 1, layout.nodes, size_bytes);
  }
  /// A single send is recorded with a node count of 1, because the group's size does not affect it.
  void note_message(bool crosses_network, double size_bytes) {
    note(Collective::send_recv, crosses_network, /*nodes=*/1, size_bytes);
  }
  void note(const Usage& other);

  /// One line of text for each way in which the recorded range exceeds the cluster's calibrated
  /// range.
  std::vector<std::string> extrapolations(const Cluster& cluster) const;
  /// Widens the cluster's calibrated range, for the network or for NVLink, to cover the recorded
  /// range.
  void add_to(Cluster& cluster, bool network_tier) const;

 private:
  static constexpr std::size_t kCollectives = static_cast<std::size_t>(Collective::send_recv) + 1;

  void note(Collective collective, bool crosses_network, int nodes, double size_bytes) {
    if (size_bytes > 0) {
      widen(seen_[crosses_network ? 1 : 0][static_cast<std::size_t>(collective)],
            {nodes, size_bytes});
    }
  }
  /// A range whose `most_nodes` is 0 is empty.
  static void widen(Coverage& range, const Coverage& more) {
    range.least_bytes =
        range.most_nodes == 0 ? more.least_bytes : std::min(range.least_bytes, more.least_bytes);
    range.most_nodes = std::max(range.most_nodes, more.most_nodes);
  }

  /// Indexed by tier (0 for NVLink, 1 for the network) and by collective.
  std::array<std::array<Coverage, kCollectives>, 2> seen_{};
};

}  // namespace twinrank::simulate
