#pragma once

// The general forms of the operations in attention.h, which that header's functions call. Users
// reach them through AttentionConfig.

#include <cstdint>
#include <memory>
#include <vector>

#include "twinrank/core/attention.h"
#include "twinrank/core/internal/attention_mask.h"
#include "twinrank/core/internal/attention_scores.h"

namespace twinrank::internal {

/// Which pairs one attention call computes, and how it scores them.
struct AttentionSpec {
  /// The spec that the options of attention.h stand for.
  static AttentionSpec of(const AttentionOptions& options);

  Mask mask;
  ScoreFunction scores;
  /// Keeps the memory of `mask.documents` alive until the kernel has run.
  std::shared_ptr<const std::vector<std::int64_t>> cu_seqlens;
};

/// `attend` and `attend_backward`. The mask's ranges may reach outside the tensors.
AttentionState attend_as(const AttentionSpec& spec, const Tensor& q, const Tensor& k,
                         const Tensor& v, AttentionState state = {}, Site site = Site::current());
AttentionGradients attend_backward_as(const AttentionSpec& spec, const AttentionQueries& queries,
                                      const Tensor& k, const Tensor& v, Tensor dq = {},
                                      Site site = Site::current());

/// `finish_attention`, with one more logit in each head's softmax unless `sinks` [heads] is empty.
/// The log-sum-exp includes that logit, so `attend_backward` needs no change.
AttentionResult finish_with_sinks(const AttentionState& state, const Tensor& sinks, DType dtype,
                                  Site site = Site::current());

/// The gradient of `sinks`, in their type, summed over these queries.
Tensor sinks_backward(const Tensor& sinks, const AttentionQueries& queries,
                      Site site = Site::current());

}  // namespace twinrank::internal
