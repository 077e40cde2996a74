#pragma once

// Ulysses attention over a sharded sequence. An all-to-all gives each rank the whole sequence for a
// subset of the heads, and a second all-to-all shards the output by sequence again. The number of
// query heads must be a multiple of the group's size. Key and value heads are repeated until their
// number is such a multiple too. attention.h gives the tensors' shapes.

#include <cstdint>
#include <optional>

#include "twinrank/core/attention.h"
#include "twinrank/core/attention_config.h"
#include "twinrank/core/group.h"

namespace twinrank {

/// The activations saved for the backward pass: this rank's heads, over the whole sequence.
struct UlyssesSaved {
  Tensor q;
  Tensor k;
  Tensor v;
  AttentionResult result;
  AttentionOptions options;
  std::int64_t kv_repeats = 1;
};

struct UlyssesForward {
  Tensor out;
  UlyssesSaved saved;
};

/// One attention layer on a group of n ranks.
class UlyssesAttention {
 public:
  /// `sinks` [heads] is optional: one more logit in each head's softmax, which has no value.
  UlyssesAttention(const Group& group, AttentionConfig config, Tensor sinks = {});

  /// Without `save_for_backward`, the result's `saved` stays empty.
  UlyssesForward forward(const Tensor& q, const Tensor& k, const Tensor& v,
                         bool save_for_backward) const;

  /// The sinks' gradient covers this rank's heads / n heads, and is 0 for the other heads.
  AttentionLayerGradients backward(const Tensor& grad_out, const UlyssesSaved& saved) const;

 private:
  Group group_;
  AttentionConfig config_;
  Tensor sinks_;
};

// The functions below are shorthand for a UlyssesAttention whose mask is full or causal.

struct UlyssesOptions {
  bool causal = false;
  /// The default is head_dim^-0.5.
  std::optional<float> softmax_scale;
  /// If false, `UlyssesForward::saved` stays empty.
  bool save_for_backward = false;
};

UlyssesForward ulysses_attention_forward(const Group& group, const Tensor& q, const Tensor& k,
                                         const Tensor& v, const UlyssesOptions& options);

AttentionGradients ulysses_attention_backward(const Group& group, const Tensor& grad_out,
                                              const UlyssesSaved& saved);

}  // namespace twinrank
