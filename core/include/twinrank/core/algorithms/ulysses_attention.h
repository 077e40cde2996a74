#pragma once

// Attention over a sharded sequence: an all-to-all gives each rank the whole sequence for some of
// the heads, and another brings the result back. The ranks must divide the query heads. Key and
// value heads are repeated where the ranks do not divide them too.

#include <cstdint>
#include <optional>

#include "twinrank/core/attention.h"
#include "twinrank/core/group.h"

namespace twinrank {

struct UlyssesOptions {
  bool causal = false;
  /// The default is head_dim^-0.5.
  std::optional<float> softmax_scale;
  /// Without it `saved` stays empty.
  bool save_for_backward = false;
};

/// This rank's heads, over the whole sequence.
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
