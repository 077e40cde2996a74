#pragma once

// An expert-parallel mixture-of-experts layer, as Mixtral, Qwen3-MoE and DeepSeek-V3 have it. A
// router chooses each token's experts, a dispatcher takes the tokens to them and sums the results,
// and each expert is a SwiGLU MLP. moe.h has the weights, and shorthand for the default layer.

#include <cstdint>
#include <memory>

#include "twinrank/core/algorithms/moe.h"

namespace twinrank {

namespace internal {
struct MoeActivations;
}  // namespace internal

/// How the router turns a token's logits into scores.
enum class ScoringFunc : std::uint8_t { softmax, sigmoid };

enum class MoeDispatcher : std::uint8_t {
  /// One all-to-all carries a copy of a token for each of its experts.
  alltoall,
  /// A token crosses the network once for each node that holds any of its experts, and then NVLink
  /// once for each such rank. On the way back, a rank and then a node sums before it sends.
  deepep,
};

/// How an MoE layer routes and moves its tokens. The names are those of Hugging Face's config.json,
/// and the setters chain:
///
///     MoeConfig(8).scoring_func(ScoringFunc::sigmoid).norm_topk_prob(true).group_limit(8, 4)
///
/// A setter throws InputError for a value that no layer could have.
class MoeConfig {
 public:
  /// Each token chooses `top_k` experts.
  explicit MoeConfig(std::int64_t top_k) : top_k_(top_k) {}

  /// The default is the softmax over all experts.
  MoeConfig& scoring_func(ScoringFunc function);
  /// Divides the chosen experts' scores by their sum.
  MoeConfig& norm_topk_prob(bool renormalise);
  /// Multiplies the routing weights, after any renormalising.
  MoeConfig& routed_scaling_factor(float factor);
  /// Cuts the experts into `n_group` equal groups, and lets only a token's best `topk_group` groups
  /// compete. A group scores the sum of its best two experts.
  MoeConfig& group_limit(std::int64_t n_group, std::int64_t topk_group);
  MoeConfig& dispatcher(MoeDispatcher dispatcher);
  /// For `deepep`: how many consecutive ranks of the group share NVLink. With the default, 0, a
  /// group of up to 8 ranks is one node, and a larger one has nodes of gcd(size, 8) ranks.
  MoeConfig& ranks_per_node(std::int64_t ranks);
  /// Runs the experts' GEMMs and the dispatch in FP8 with blocks of 128, forward and backward, as
  /// DeepSeek-V3 does. The weights, the router and the combine keep their types.
  MoeConfig& fp8(bool quantises);

  std::int64_t top_k() const { return top_k_; }
  ScoringFunc scoring_func() const { return scoring_func_; }
  bool norm_topk_prob() const { return norm_topk_prob_; }
  float routed_scaling_factor() const { return routed_scaling_factor_; }
  std::int64_t n_group() const { return n_group_; }
  std::int64_t topk_group() const { return topk_group_; }
  MoeDispatcher dispatcher() const { return dispatcher_; }
  std::int64_t ranks_per_node() const { return ranks_per_node_; }
  bool fp8() const { return fp8_; }

 private:
  std::int64_t top_k_;
  ScoringFunc scoring_func_ = ScoringFunc::softmax;
  bool norm_topk_prob_ = false;
  float routed_scaling_factor_ = 1;
  std::int64_t n_group_ = 1;
  std::int64_t topk_group_ = 1;
  MoeDispatcher dispatcher_ = MoeDispatcher::alltoall;
  std::int64_t ranks_per_node_ = 0;
  bool fp8_ = false;
};

/// The MLP down_proj(silu(gate_proj(x)) * up_proj(x)).
struct MlpWeights {
  Linear gate_proj;
  Linear up_proj;
  Linear down_proj;
};

struct MoeLayerForward {
  Tensor out;
  /// The activations saved for the backward pass. Dropping this handle frees their memory.
  std::shared_ptr<const internal::MoeActivations> saved;
};

/// Local gradients, which are not all-reduced. The router's and the shared expert's cover this
/// rank's tokens, and the experts' cover the rows that this rank received.
struct MoeLayerGradients {
  Tensor tokens;
  MoeWeights weights;
  /// Empty without a shared expert.
  MlpWeights shared_expert;
};

/// One rank's part of an MoE layer whose experts are divided equally among a group.
class MoeLayer {
 public:
  MoeLayer(const Group& group, const MoeConfig& config, MoeWeights weights);

  /// [experts]: added to the scores for choosing the experts only. It has no gradient.
  MoeLayer& e_score_correction_bias(Tensor bias);
  /// An MLP that every token passes on its own rank, while its copies travel to the other experts.
  MoeLayer& shared_expert(MlpWeights weights);

  /// `tokens` is [tokens, hidden]. Ranks may hold different numbers of tokens, or none. Without
  /// `save_for_backward`, `saved` is null, and each activation is freed after its last use.
  ///
  /// The function calls `read` once, so `Workload::host_read` must supply an int64 table with a row
  /// for each rank of the group. "expert_counts" has the tokens that the rank routes to each
  /// expert. `deepep` on more than one rank reads "dispatch_counts", whose rows go on with the
  /// tokens that want each rank, and then each node.
  MoeLayerForward forward(const Tensor& tokens, bool save_for_backward) const;

  MoeLayerGradients backward(const Tensor& grad_out, const MoeLayerForward& forward) const;

 private:
  Group group_;
  MoeConfig config_;
  MoeWeights weights_;
  Tensor selection_bias_;
  MlpWeights shared_expert_;
};

}  // namespace twinrank
