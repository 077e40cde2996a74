#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "cost/network/group_layout.h"

namespace twinrank::simulate {

/// The range of the collectives that a prediction has, or that a calibration was given.
class Usage {
 public:
  void note(Collective collective, const GroupLayout& layout, double size_bytes) {
    note(collective, layout.domains > 1, layout.nodes, size_bytes);
  }
  /// How many nodes a group has makes no difference to one message.
  void note_message(bool crosses_network, double size_bytes) {
    note(Collective::send_recv, crosses_network, 1, size_bytes);
  }

  /// Where it goes beyond the cluster's measurements.
  std::vector<std::string> beyond(const Cluster& cluster) const;
  /// Adds one tier's to the cluster's measurements.
  void add_to(Cluster& cluster, bool network_tier) const;

 private:
  static constexpr std::size_t kCollectives = static_cast<std::size_t>(Collective::send_recv) + 1;

  void note(Collective collective, bool crosses_network, int nodes, double size_bytes) {
    if (size_bytes > 0) {
      widen(seen_[crosses_network ? 1 : 0][static_cast<std::size_t>(collective)],
            {nodes, size_bytes});
    }
  }
  static void widen(Coverage& range, const Coverage& more) {
    range.least_bytes =
        range.most_nodes == 0 ? more.least_bytes : std::min(range.least_bytes, more.least_bytes);
    range.most_nodes = std::max(range.most_nodes, more.most_nodes);
  }

  std::array<std::array<Coverage, kCollectives>, 2> seen_{};
};

}  // namespace twinrank::simulate
