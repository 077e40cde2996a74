#pragma once

// Reads the sizes of each kind of block. Each function throws InputError for a bad value.

#include "models/model_config.h"
#include "twinrank/core/internal/architecture.h"

namespace twinrank::data {

/// Attention over the whole sequence, for a layer that has or lacks rotary embeddings.
internal::SelfAttention read_self_attention(const ModelConfig& config, bool rotary);
internal::LatentAttention read_latent_attention(const ModelConfig& config);
internal::Mamba2 read_mamba2(const ModelConfig& config);
internal::GatedDeltaNet read_gated_delta_net(const ModelConfig& config);
internal::Mlp read_mlp(const ModelConfig& config);
internal::Moe read_moe(const ModelConfig& config);

}  // namespace twinrank::data
