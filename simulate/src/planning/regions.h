#pragma once

// A step repeats a few regions thousands of times. Each is estimated once, on as few ranks as
// stand for the rest, and then takes part in larger regions as work of that length.

#include <set>
#include <tuple>

#include "planning/memo.h"
#include "planning/step/blocks.h"
#include "planning/step/data_parallel.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

/// What is kept of an estimate.
struct Effort {
  struct Link {
    double bytes = 0;
    double busy_seconds = 0;
  };

  static Effort of(const Prediction& prediction);
  void add(const Effort& other, double times);

  double seconds = 0;
  double compute_seconds = 0;
  /// The busiest of each kind.
  std::map<std::string, Link> links;
  std::set<std::string> extrapolations;
};

/// Continues from `longer` as it went on from `shorter`.
Effort extended(Effort longer, const Effort& shorter, double times_their_difference);

/// Of one micro-batch.
struct BlockCost {
  Effort forward, backward;
  double input_bytes = 0;
  /// From the forward pass to the backward one, and what either holds for a moment besides.
  double kept_bytes = 0;
  double passing_bytes = 0;
};

struct UnitCost {
  double forward_seconds = 0;
  /// With what is recomputed.
  double backward_seconds = 0;
  double kept_bytes = 0;
  double passing_bytes = 0;
};

bool is_recomputed(Block block, Unit unit, Recompute recompute);

int domain_gpus_of(const Cluster& cluster);
double nic_bytes_per_second_a_gpu(const Cluster& cluster);

/// How many nodes of each rack a scheduler would give the layout.
int nodes_per_rack(const Cluster& cluster, const Layout& layout);

/// The cluster as seen by every `stride`-th rank, while those between do the same as it does.
Cluster thinned(Cluster cluster, int stride);

/// The regions of one model on one cluster. Any thread may ask.
class Regions {
 public:
  Regions(const Model& model, std::int64_t sequence_tokens, Cluster cluster)
      : model_(model), sequence_tokens_(sequence_tokens), cluster_(std::move(cluster)) {}

  const Cluster& cluster() const { return cluster_; }
  /// Without the nodes of each rack that the layout leaves idle.
  Cluster cluster_for(const Layout& layout) const;

  const BlockCost& block(Block block, const Layout& layout);
  const UnitCost& unit(Unit unit, const Layout& layout);
  /// Its seconds are those that the traffic adds to the units' own.
  const Effort& weight_traffic(const std::vector<TimedUnit>& units, WeightTraffic traffic,
                               const Layout& layout);

 private:
  /// All that a region's time depends on in the layout's placement.
  struct Placement {
    auto operator<=>(const Placement&) const = default;

    int nodes_per_rack = 1;
    /// Whether a group may lie across the edge of an NVLink domain.
    bool may_straddle = false;
  };

  Placement placement_of(const Layout& layout) const;
  BlockCost estimate_block(Block block, const Layout& layout, const Cluster& cluster, int ranks,
                           int groups = 1) const;
  BlockCost estimate_attention(const Layout& layout, const Cluster& placed,
                               bool may_straddle) const;
  UnitCost sum_blocks(Unit unit, const Layout& layout);

  const Model& model_;
  std::int64_t sequence_tokens_;
  Cluster cluster_;
  Memo<std::tuple<Block, Layout, Placement>, BlockCost> blocks_;
  Memo<std::tuple<Unit, Layout, Placement>, UnitCost> units_;
  Memo<std::tuple<int, int, int, int, int, WeightTraffic, std::vector<TimedUnit>>, Effort> traffic_;
};

}  // namespace twinrank::simulate
