#pragma once

#include <cstdint>

#include "twinrank/core/attention_config.h"
#include "twinrank/core/internal/attention_ops.h"

namespace twinrank {

/// The spec for attention over a whole sequence of `tokens`, of which `q` is one shard. Throws
/// InputError unless the documents cover the sequence.
internal::AttentionSpec whole_sequence_spec(const AttentionConfig& config, const Tensor& q,
                                            std::int64_t tokens);

}  // namespace twinrank
