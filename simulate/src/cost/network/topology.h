#pragma once

// Where ranks sit, and the links between them. Routes are worked out by arithmetic.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

using LinkId = std::uint32_t;

/// A link, and the bytes that it carries for each byte of a flow.
struct LinkUse {
  LinkId link = 0;
  float share = 1;
};

struct TierBytes {
  void add(const TierBytes& shares, double size_bytes) {
    nvlink += shares.nvlink * size_bytes;
    network += shares.network * size_bytes;
    spine += shares.spine * size_bytes;
  }

  double nvlink = 0;
  double network = 0;
  double spine = 0;
};

/// NVLink's links come first.
struct Route {
  std::span<const LinkUse> path() const { return std::span(uses).first(links); }

  std::array<LinkUse, 6> uses;
  std::size_t links = 0;
  TierBytes tiers;
};

/// Each of its links has the number of the way out, and the way in is the next.
struct Seat {
  int node = 0;
  int domain = 0;
  /// Nodes that share their leaf switches.
  int pod = 0;
  /// Within the node.
  int gpu = 0;
  int rail = 0;
  LinkId port = 0;
  LinkId nic = 0;
  LinkId uplink = 0;
};

int ranks_per_node(const Cluster& cluster);

class Topology {
 public:
  /// Ranks that are a `period` apart are alike, and are given the same links.
  Topology(const Cluster& cluster, int world_size, int period);

  const Cluster& cluster() const { return *cluster_; }
  int period() const { return period_; }
  const Seat& seat(int rank) const { return seats_[rank]; }

  /// Uplinks are left out of paths unless they can limit them.
  bool spine_can_limit() const { return spine_can_limit_; }
  /// Whether a message can stay on its destination's rail.
  bool keeps_to_rails() const { return !cluster_->rail_optimized || cluster_->pxn; }
  /// Between two different ranks.
  Route route(int from_rank, int to_rank) const;

  /// A slow link's is lower.
  double peak_bytes_per_second(LinkId link) const { return peaks_[link]; }
  /// By link: what NCCL can get of them.
  std::vector<double> usable_bytes_per_second() const;
  LinkId first_nic() const { return first_nic_; }
  LinkId first_uplink() const { return first_uplink_; }
  std::string name_of(LinkId link) const;

 private:
  void slow_down(const SlowPart& part);

  const Cluster* cluster_;
  int period_;
  /// NICs that serve one GPU count as one.
  int rails_;
  int leaves_per_pod_;
  LinkId first_nic_ = 0;
  LinkId first_uplink_ = 0;
  bool spine_can_limit_;
  std::vector<Seat> seats_;
  std::vector<double> peaks_;
};

}  // namespace twinrank::simulate
