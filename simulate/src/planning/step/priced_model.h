#pragma once

// A step repeats a few units thousands of times. Each is recorded and priced once for each way to
// split it.

#include <vector>

#include "planning/layers/recorder.h"
#include "planning/schedules/pipeline.h"
#include "planning/step/unit_cost.h"

namespace twinrank::simulate {

RunKind run_kind_of(const TrainingJob& job);

/// What is being trained, on any cluster.
struct TrainingWork {
  TrainingWork(const TrainingJob& training_job, const TrainingSettings& training_settings);

  StepShape shape_of(const Layout& layout) const {
    return {units.architecture, settings, expert_shares, job.sequence_tokens, layout};
  }
  std::int64_t sequences() const { return job.tokens_per_step / job.sequence_tokens; }
  int micro_batches(const Layout& layout) const {
    return static_cast<int>(sequences() / layout.dp / layout.micro_batch);
  }
  RunKind kind() const { return run_kind_of(job); }

  const TrainingJob& job;
  const TrainingSettings& settings;
  ModelUnits units;
  std::vector<double> expert_shares;
  /// The FLOPs that MFU counts for one token, and how many layers have as many as the head and
  /// multi-token prediction.
  double flops_per_token = 0;
  double head_layers = 0;
};

/// Every unit's cost under one way to split the layers.
struct ModelCosts {
  Placement placement;
  /// By `UnitId`.
  std::vector<UnitCost> units;
  /// Each unit's time without recomputation, and their sum over the whole model.
  std::vector<PassSeconds> unit_seconds;
  PassSeconds total_seconds;
  /// Of the whole model, on a rank that held every stage.
  Weights dense, experts;
};

/// One model on one cluster. Any thread may use it.
class PricedModel {
 public:
  PricedModel(const TrainingWork& training, Pipelines& all_pipelines, const Cluster& hardware)
      : work(training),
        pipelines(all_pipelines),
        cluster(under_sustained_load(hardware, work.settings.framework)),
        network(cluster) {}

  const ModelCosts& costs_of(const Layout& layout);

  const TrainingWork& work;
  Pipelines& pipelines;
  const Cluster cluster;
  Network network;

 private:
  Memo<std::pair<Layout, Placement>, ModelCosts> costs_;
};

}  // namespace twinrank::simulate
