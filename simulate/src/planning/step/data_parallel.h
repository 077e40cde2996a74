#pragma once

// The traffic among the replicas of a stage's weights. Each unit is one bucket: its weights are
// all-gathered while the units before it compute, and its gradients are reduced while those after
// it do.

#include <span>
#include <vector>

#include "planning/step/step_parts.h"

namespace twinrank::simulate {

/// The collectives of one unit, for its dense weights and its experts together.
struct UnitTraffic {
  CallTime all_gather;
  /// Of the gradients, within the group that shards them.
  CallTime reduce_scatter;
  /// Of the gradients or their shards, across the replicas. It runs once a step.
  CallTime all_reduce;
};

/// The entries say how often each of the three collectives runs.
UnitTraffic traffic_of(const StepParts& step, const Recording& unit,
                       const std::array<LogEntry, 3>& entries = {});

/// A pass through units on the compute stream, beside one stream of collectives.
class OverlappedPass {
 public:
  /// FSDP prefetches one unit. A distributed optimizer issues all of its gathers at once.
  enum class Prefetch : std::uint8_t { one_unit, everything };

  OverlappedPass(bool overlaps, Prefetch prefetch, double overlap_slowdown)
      : overlaps_(overlaps), prefetch_(prefetch), overlap_slowdown_(overlap_slowdown) {}

  /// The next unit, with the gather that it waits for and the reduction that waits for it.
  void add_unit(double compute_seconds, double gather_seconds, double reduce_seconds);
  /// How much longer the pass takes than its compute alone.
  double added_seconds() const;

 private:
  bool overlaps_;
  Prefetch prefetch_;
  double overlap_slowdown_;
  double compute_seconds_ = 0;
  double traffic_seconds_ = 0;
  /// When the latest unit started and ended, and when the collectives issued so far end.
  double unit_start_ = 0, unit_end_ = 0, traffic_end_ = 0;
  /// The latest unit's reduction, which is issued after the next unit's gather.
  double pending_seconds_ = 0;
};

}  // namespace twinrank::simulate
