#pragma once

// A mixture-of-experts layer whose experts are spread evenly over a group. Each token goes to the
// ranks that hold its top_k experts, through a SwiGLU MLP there, and back.

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithms/linear.h"
#include "twinrank/core/group.h"
#include "twinrank/core/routing.h"

namespace twinrank {

/// A rank's weights. The three projections are matrices that its experts share, or else have a
/// leading axis that gives each local expert its own.
struct MoeWeights {
  /// [experts of the whole group, hidden]
  Linear router;
  Linear gate_proj;
  Linear up_proj;
  Linear down_proj;
};

/// How many rows go where, which only the data can tell.
struct MoeTraffic {
  std::vector<std::int64_t> send_rows;
  std::vector<std::int64_t> receive_rows;
  /// [sender, local expert], row-major.
  std::vector<std::int64_t> arriving_rows;
  /// Each local expert's rows. Empty where the experts share their weights.
  std::vector<std::int64_t> expert_rows;
};

/// What the forward pass keeps for the backward pass. Drop it to free its memory.
struct MoeSaved {
  Tensor tokens;
  Routing routing;
  Tensor positions;
  MoeTraffic traffic;
  Tensor expert_input;
  Tensor gate;
  Tensor up;
  Tensor activated;
  Tensor returned_rows;
};

struct MoeOptions {
  std::int64_t top_k = 1;
  /// Without it `saved` stays empty, and each activation is freed after its last use.
  bool save_for_backward = false;
};

struct MoeForward {
  Tensor out;
  MoeSaved saved;
};

/// `tokens` is [tokens, hidden]; ranks may hold different numbers of them, or none. It reads
/// "expert_counts" to the host: int64 [group size, experts], each rank's choices of each expert.
MoeForward moe_forward(const Group& group, const Tensor& tokens, const MoeWeights& weights,
                       const MoeOptions& options);

struct MoeGradients {
  Tensor tokens;
  /// From the rows that this rank computed.
  MoeWeights weights;
};

MoeGradients moe_backward(const Group& group, const Tensor& grad_out, const MoeWeights& weights,
                          const MoeSaved& saved);

}  // namespace twinrank
