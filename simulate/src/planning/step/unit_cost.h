#pragma once

// A unit's recording, priced on a cluster. The forward pass is kept by module, so that any choice
// of recomputation is a short sum.

#include <array>
#include <vector>

#include "planning/layers/recording.h"
#include "planning/schedules/schedule_time.h"
#include "planning/step/network.h"

namespace twinrank::simulate {

/// The kinds of parallelism that communicate within a layer.
enum class LayerTraffic : std::uint8_t { tensor, context, expert };

constexpr std::array kLayerTrafficNames = {"tensor parallelism", "context parallelism",
                                           "expert parallelism"};

struct PassCost {
  double gpu_seconds() const { return compute_seconds + exposed[0] + exposed[1] + exposed[2]; }
  double expert_traffic_seconds() const {
    return exposed[static_cast<std::size_t>(LayerTraffic::expert)];
  }
  void add(const PassCost& other, double times = 1);

  double compute_seconds = 0;
  /// The seconds of communication that compute does not hide, by `LayerTraffic`.
  std::array<double, kLayerTrafficNames.size()> exposed{};
  /// The host's time to launch it all.
  double launch_seconds = 0;
  /// As in `CallTime`.
  double extrapolated_seconds = 0;
};

/// Of one micro-batch. Each function takes the set of modules that are recomputed.
struct UnitCost {
  PassCost recomputation(Modules recomputed) const;
  PassSeconds seconds(Modules recomputed) const;
  double saved_bytes(Modules recomputed) const;
  /// What the unit holds for a moment besides, which includes what it recomputes.
  double transient_bytes(Modules recomputed) const;

  /// By `Pass`.
  std::array<PassCost, 3> passes;
  std::vector<std::pair<Modules, PassCost>> forward_by_modules;
  /// The share of the expert-parallel communication beside other compute that is hidden.
  double ep_hidden_share = 0;
  /// The recording without its operations, and with its saved tensors merged.
  Recording sizes;
};

/// Prices recordings for one layout.
class UnitPricer {
 public:
  UnitPricer(const Cluster& cluster, Network& network, const Framework& framework,
             const Layout& layout)
      : cluster_(cluster),
        network_(network),
        framework_(framework),
        layout_(layout),
        placement_(cluster, layout) {}

  UnitCost cost_of(Recording recording) const;
  /// One run of the operation, whatever its `times`.
  PassCost cost_of(const Operation& operation, TrafficLog* log = nullptr, double runs = 1) const;

 private:
  const Cluster& cluster_;
  Network& network_;
  const Framework& framework_;
  const Layout& layout_;
  Placement placement_;
};

GroupShape shape_of(LayerGroup group, const Layout& layout);

}  // namespace twinrank::simulate
