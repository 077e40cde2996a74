#pragma once

// Ulysses attention over a sharded sequence. An all-to-all gives each rank the whole sequence for a
// subset of the heads, and a second all-to-all shards the output by sequence again. The number of
// query heads must be a multiple of the group's size. Key and value heads are repeated until their
// number is such a multiple too. attention.h gives the tensors' shapes.

#include <cstdint>
#include <optional>

#include "twinrank/core/attention.h"
#include "twinrank/core/group.h"

namespace twinrank {

struct UlyssesOptions {
  bool causal = false;
  /// The default is head_dim^-0.5.
  std::optional<float> softmax_scale;
  /// If false, `UlyssesForward::saved` stays empty.
  bool save_for_backward = false;
};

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

UlyssesForward ulysses_attention_forward(const Group& group, const Tensor& q, const Tensor& k,
                                         const Tensor& v, const UlyssesOptions& options);

AttentionGradients ulysses_attention_backward(const Group& group, const Tensor& grad_out,
                                              const UlyssesSaved& saved);

}  // namespace twinrank
