#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// What an attention layer computes, however its sequence is sharded. The settings combine freely,
/// and the setters chain:
///
///     AttentionConfig().causal(true).sliding_window(4096).softcap(50)
///
/// A setter throws InputError for a value that no sequence could have.
class AttentionConfig {
 public:
  /// A token sees only itself and earlier tokens.
  AttentionConfig& causal(bool causal);
  /// Multiplies each dot product of a query and a key. The default is head_dim^-0.5.
  AttentionConfig& softmax_scale(std::optional<float> scale);
  /// Query i sees key j only if |i - j| < `tokens`. The default, 0, means no window.
  AttentionConfig& sliding_window(std::int64_t tokens);
  /// A scaled score s becomes softcap * tanh(s / softcap). The default, 0, means no cap.
  AttentionConfig& softcap(float softcap);
  /// Packed documents: the running totals of their lengths, from 0 to the length of the whole
  /// sequence. A token sees only its own document. The default, an empty list, means no packing.
  AttentionConfig& cu_seqlens(std::vector<std::int64_t> totals);

  bool causal() const { return causal_; }
  std::optional<float> softmax_scale() const { return softmax_scale_; }
  std::int64_t sliding_window() const { return sliding_window_; }
  float softcap() const { return softcap_; }
  const std::vector<std::int64_t>& cu_seqlens() const { return cu_seqlens_; }

 private:
  bool causal_ = false;
  std::optional<float> softmax_scale_;
  std::int64_t sliding_window_ = 0;
  float softcap_ = 0;
  std::vector<std::int64_t> cu_seqlens_;
};

/// The gradients of one rank's inputs, each in its input's type.
struct AttentionLayerGradients {
  Tensor q;
  Tensor k;
  Tensor v;
  /// Empty without sinks. This is one rank's share: the whole gradient is the sum over the group.
  Tensor sinks;
};

}  // namespace twinrank
