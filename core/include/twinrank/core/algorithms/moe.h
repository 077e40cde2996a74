#pragma once

// An expert-parallel mixture-of-experts (MoE) layer, with an equal number of experts on each rank.
// An all-to-all dispatches each token to the ranks that hold its top_k experts, each expert applies
// a SwiGLU MLP, and a second all-to-all returns the results to be combined. A "row" is one copy of
// a token, bound for one expert. No token is dropped. These functions are shorthand for a MoeLayer
// with the default config, and moe_layer.h has other routers, shared experts and DeepEP.

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithms/linear.h"
#include "twinrank/core/group.h"
#include "twinrank/core/routing.h"

namespace twinrank {

/// One rank's weights. Each projection has a leading axis with an entry per local expert. Without
/// that axis, all of the rank's experts share one MLP.
struct MoeWeights {
  /// [experts of the whole group, hidden]
  Linear router;
  Linear gate_proj;
  Linear up_proj;
  Linear down_proj;
};

/// The split sizes of the all-to-alls. They depend on the routing, so they are read from the GPU.
struct MoeTraffic {
  /// Rows that the dispatch sends to each rank, and receives from each rank.
  std::vector<std::int64_t> send_rows;
  std::vector<std::int64_t> receive_rows;
  /// Rows that each sender has for each local expert: [sender, local expert], row-major.
  std::vector<std::int64_t> arriving_rows;
  /// Rows for each local expert, from all senders. Empty if the experts share their weights.
  std::vector<std::int64_t> expert_rows;
};

/// The activations saved for the backward pass. Destroying this struct frees their memory.
struct MoeSaved {
  Tensor tokens;
  Routing routing;
  /// [tokens, top_k]: the row to which each of a token's copies was dispatched.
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
  /// If false, `MoeForward::saved` stays empty, and each activation is freed after its last use.
  bool save_for_backward = false;
};

struct MoeForward {
  Tensor out;
  MoeSaved saved;
};

/// `tokens` is [tokens, hidden]. Ranks may hold different numbers of tokens, or none.
///
/// The function calls `read` once, so `Workload::host_read` must supply "expert_counts": int64
/// [group size, experts], the number of tokens that each rank routes to each expert.
MoeForward moe_forward(const Group& group, const Tensor& tokens, const MoeWeights& weights,
                       const MoeOptions& options);

struct MoeGradients {
  Tensor tokens;
  /// Local gradients, which are not all-reduced: the router's cover this rank's tokens, and the
  /// experts' cover the rows that this rank received.
  MoeWeights weights;
};

MoeGradients moe_backward(const Group& group, const Tensor& grad_out, const MoeWeights& weights,
                          const MoeSaved& saved);

}  // namespace twinrank
