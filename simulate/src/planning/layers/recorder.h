#pragma once

// Writes a Recording. A block calls these functions in the order of its forward pass, and each call
// also adds its share of the backward pass.

#include <span>
#include <utility>

#include "planning/layers/recording.h"
#include "planning/layers/units.h"
#include "planning/training_settings.h"

namespace twinrank::simulate {

/// Activations are in bfloat16. Float16 costs the same.
constexpr double kBf16Bytes = 2;
constexpr double kFloat32Bytes = 4;

/// What a recording depends on, besides its unit.
struct StepShape {
  /// Of one sequence, on one context-parallel rank.
  std::int64_t local_sequence_tokens() const { return sequence_tokens / layout.cp; }
  /// The tokens of a micro-batch that a rank's tensor-parallel GEMMs take.
  std::int64_t tokens() const { return layout.micro_batch * local_sequence_tokens(); }
  /// The tokens that a rank holds between those GEMMs.
  std::int64_t own_tokens() const {
    return layout.sequence_parallel ? tokens() / layout.tp : tokens();
  }

  const internal::Architecture& model;
  const TrainingSettings& settings;
  /// Each expert's share of the routed tokens. Empty for balanced routing.
  std::span<const double> expert_shares;
  std::int64_t sequence_tokens;
  Layout layout;
};

/// The size of a matrix of activations.
inline double activation_bytes(std::int64_t rows, std::int64_t columns) {
  return kBf16Bytes * static_cast<double>(rows) * static_cast<double>(columns);
}

class Recorder {
 public:
  Recorder(const StepShape& shape, const Unit& unit);

  const StepShape& shape() const { return shape_; }
  const Layout& layout() const { return shape_.layout; }
  const Framework& framework() const { return shape_.settings.framework; }
  std::int64_t hidden() const { return shape_.model.hidden; }
  /// The size of the residual stream on this rank.
  double hidden_bytes() const { return activation_bytes(shape_.own_tokens(), hidden()); }
  /// One rank's share of a size that tensor parallelism splits.
  std::int64_t split(std::int64_t size) const;

  /// Runs `record`, whose operations and saved tensors then belong to `module`.
  void within(Module module, const auto& record) {
    const Modules outer = std::exchange(modules_, modules_ | modules_of(module));
    record();
    modules_ = outer;
  }
  /// The modules that the next operation belongs to.
  Modules modules() const { return modules_; }

  /// Adds the operation to the present modules.
  void add(Operation operation);
  /// The same for an operation whose output per-op checkpointing saves, and so does not recompute.
  void add_with_saved_output(Operation operation, double output_bytes);
  /// Kernels whose time is that of their memory traffic, which is `bytes` in all.
  void elementwise(Pass pass, double bytes, int kernels = 1);
  /// The same, for the forward pass and for its gradient.
  void elementwise_both(double forward_bytes, double backward_bytes, int kernels = 1);
  /// Communication that compute waits for. A group of one rank needs none.
  void communicate(Pass pass, const NcclCall& call);
  /// `call` if its group has more than one rank, and otherwise nothing.
  decltype(Operation::communication) if_needed(const NcclCall& call) const;

  /// Saves a tensor for the backward pass. Recomputing a present module frees it, as does
  /// recomputing `producers`.
  void save(double bytes, Modules producers = 0);
  /// The same for the input of the present module, which recomputing only that module still needs.
  void save_input(double bytes, Modules producers = 0);
  void hold_briefly(double bytes);

  /// Weights that LoRA leaves frozen, such as a norm's.
  void add_weights(std::int64_t count);
  /// Counts matmuls as torchtitan's per-op checkpointing does, which recomputes every second one.
  bool saves_next_matmul() { return ++matmuls_ % 2 == 1; }

  Recording& recording() { return recording_; }

 private:
  StepShape shape_;
  Recording recording_;
  /// What recomputes everything in this unit.
  Modules whole_unit_;
  Modules modules_;
  int matmuls_ = 0;
};

}  // namespace twinrank::simulate
