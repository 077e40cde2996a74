#pragma once

// The time of a training step: the pipeline of its chunks' passes, data parallelism's traffic
// within and around them, and the optimizer.

#include <vector>

#include "planning/step/data_parallel.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// A lower bound on a step's time under any sharding and recomputation.
double least_pipeline_seconds(const StepParts& step);

class StepTime {
 public:
  explicit StepTime(const StepParts& step);

  /// A lower bound on `seconds`, which does not run the schedule.
  double least_seconds() const;
  double seconds() const;
  /// As in `CallTime`, for all collectives of the mean stage.
  double extrapolated_seconds() const;

  // step_explanation.cpp

  /// Fills in the step's time, its parts, its links and its extrapolations.
  void explain(Candidate& candidate) const;
  Timeline timeline() const;

 private:
  /// What a stage does once a step.
  struct StageEnds {
    /// What the gathers add to the first micro-batch, and the reductions to the last.
    double gather_seconds = 0, reduce_seconds = 0;
    double optimizer_seconds = 0;
  };

  const PassSeconds& seconds_of(UnitId unit, Modules recomputed) const {
    return recomputed == 0 ? step_.costs.unit_seconds[unit] : recomputed_seconds_[unit];
  }
  void add_units(int chunk, Pass pass, Frequency frequency, OverlappedPass& overlapped) const;
  OverlappedPass start_pass(Pass pass) const;
  double traffic_of_chunk(int chunk, Pass pass) const;
  double traffic_of_stage(int stage, Pass pass) const;
  double optimizer_seconds(int stage) const;
  double send_seconds(const LogEntry& entry = {}) const;
  double closing_seconds(const LogEntry& entry = {}) const;
  double least_traffic_at_ends_seconds() const;
  std::vector<double> run(int micro_batches, const ActionListener& listener = {}) const;
  double pipeline_seconds(int micro_batches) const;
  /// How often each of `UnitTraffic`'s collectives runs in a step.
  std::array<double, 3> traffic_counts() const;

  std::vector<Part> time_parts(int stage, double seconds) const;
  void add_traffic_and_extrapolations(int stage, Candidate& candidate) const;

  const StepParts& step_;
  /// By `UnitId`.
  std::vector<PassSeconds> recomputed_seconds_;
  std::vector<UnitTraffic> traffic_;
  /// With the data-parallel traffic of every micro-batch.
  std::vector<PassSeconds> chunks_;
  std::vector<StageEnds> ends_;
};

}  // namespace twinrank::simulate
