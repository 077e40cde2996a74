#pragma once

// The description of a transformer, as blocks. Each waits for the one before it and talks within
// one group, so each can be timed on its own.

#include <string>

#include "planning/step/parallel_linear.h"
#include "planning/step/units.h"

namespace twinrank::simulate {

enum class Block : std::uint8_t {
  embedding,
  /// The norm and the projections before attention.
  qkv,
  attention,
  attention_output,
  mlp,
  experts,
  shared_expert,
  /// The last norm, the logits and the loss.
  head
};

std::vector<Block> blocks_of(const Model& model, Unit unit);

/// What a step's ranks all know.
struct StepShape {
  /// Of a micro-batch: the tokens that a rank's products take, and those that it holds between
  /// them.
  std::int64_t rows() const { return layout.micro_batch * sequence_tokens / layout.cp; }
  std::int64_t own_rows() const { return layout.sequence_parallel ? rows() / layout.tp : rows(); }
  TensorType input_of(Block block) const;
  /// What the MoE layer reads, with every expert equally popular.
  Array expert_counts() const;

  const Model& model;
  std::int64_t sequence_tokens;
  Layout layout;
};

struct StepGroups {
  Group tensor, context, experts;
};

/// One unit's blocks on one rank. It must outlast the tapes that it fills.
class Blocks {
 public:
  Blocks(const Rank& rank, const StepGroups& groups, const StepShape& shape);

  Tensor forward(Block block, Tensor x, Tape& tape);

  /// Of the matrices that have been used so far, with their gradients.
  std::int64_t weight_bytes() const;

 private:
  Weight& weight(const std::string& name, const Shape& shape, bool has_bias = false);
  Tensor norm(const Tensor& x, Tape& tape) const;
  Tensor add_residual(const Tensor& x, Tape& tape) const;

  Tensor embedding(Tape& tape) const;
  Tensor qkv(const Tensor& x, Tape& tape);
  Tensor mlp(const std::string& name, std::int64_t intermediate, const Tensor& x, Tape& tape);
  Tensor experts(const Tensor& x, Tape& tape);
  Tensor head(const Tensor& x, Tape& tape);

  Rank rank_;
  StepGroups groups_;
  StepShape shape_;
  const Model& model_;
  Widths widths_;
  ParallelLinear linear_;
  Named<Weight> weights_;
};

}  // namespace twinrank::simulate
