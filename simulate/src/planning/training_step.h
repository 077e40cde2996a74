#pragma once

// One layout's step, put together from its regions.

#include "planning/regions.h"
#include "planning/step/pipeline.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// For each parameter, in mixed precision. Adam has a float32 copy of it, and two moments.
constexpr double kWeightBytes = 2;
constexpr double kGradientBytes = 4;
constexpr double kOptimizerBytes = 12;

/// Of one GPU.
struct StepMemory {
  double total_bytes() const {
    return weight_bytes + gradient_bytes + optimizer_bytes + activation_bytes + buffer_bytes;
  }

  double weight_bytes = 0;
  double gradient_bytes = 0;
  double optimizer_bytes = 0;
  double activation_bytes = 0;
  double buffer_bytes = 0;
};

/// How much of a step has been estimated. Each level costs more, and gives a higher lower bound.
enum class Knowledge : std::uint8_t { sizes, units, weight_traffic, all };

class TrainingStep {
 public:
  /// `chunks` has pp x interleave of them.
  TrainingStep(const TrainingJob& job, const Layout& layout, std::span<const UnitCounts> chunks,
               Regions& regions, Knowledge knowledge);

  /// On the GPU that holds the most. From `Knowledge::units` on it is exact.
  StepMemory memory() const;
  /// A lower bound, which with `Knowledge::all` is the prediction.
  double seconds() const;

  // These need `Knowledge::all`.

  /// Fills in all but what depends on the offer.
  Candidate explained() const;
  Timeline timeline() const;

 private:
  /// What a stage does outside its passes.
  struct StageEnds {
    double gather_seconds = 0;
    double sum_seconds = 0;
  };

  struct PassSeconds {
    double forward = 0;
    double backward = 0;
  };

  int micro_batches() const;
  StepShape shape() const { return {job_.model, job_.sequence_tokens, layout_}; }
  /// All its chunks together.
  UnitCounts units_of(int stage) const;

  // training_step_memory.cpp
  double optimized_parameters(const UnitCounts& units) const;
  StepMemory state_memory(const UnitCounts& units) const;
  double most_kept_bytes(int stage) const;

  // training_step_time.cpp
  UnitCost least_cost(Unit unit) const;
  const Effort& traffic_of_pass(int chunk, bool is_backward) const;
  const Effort& traffic_of_stage(int stage, bool is_backward) const;
  void add_weight_traffic();
  double least_transfer_seconds(const UnitCounts& units) const;
  void add_least_weight_traffic();
  double optimizer_seconds(int stage) const;
  double busy_seconds(int stage) const;
  double least_seconds() const;
  Prediction estimate_pipeline(int micro_batches, bool traces) const;
  Effort pipeline_effort() const;

  // training_step_explanation.cpp
  void explain_time(Candidate& candidate) const;
  double useful_flops() const;
  Effort weight_effort(int stage) const;

  const TrainingJob& job_;
  Layout layout_;
  std::span<const UnitCounts> chunks_;
  Regions& regions_;
  Knowledge knowledge_;
  ByUnit<ParameterCounts> parameters_;
  ByUnit<UnitCost> costs_;
  /// By chunk, and by stage.
  std::vector<PassSeconds> passes_;
  std::vector<StageEnds> ends_;
  Effort pipeline_;
};

}  // namespace twinrank::simulate
