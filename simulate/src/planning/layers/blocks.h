#pragma once

// Each kind of block, from the output of its norm to the input of its residual connection.

#include "planning/layers/recorder.h"

namespace twinrank::simulate {

/// What gives a block its input.
constexpr Modules kFromNorm = modules_of(Module::layernorm);

void record_block(Recorder& recorder, const internal::SelfAttention& attention);
void record_block(Recorder& recorder, const internal::LatentAttention& attention);
void record_block(Recorder& recorder, const internal::Mamba2& mamba);
void record_block(Recorder& recorder, const internal::GatedDeltaNet& net);
void record_block(Recorder& recorder, const internal::Mlp& mlp);
void record_block(Recorder& recorder, const internal::Moe& moe);

/// An RMSNorm or LayerNorm of a tensor of this size, which it saves.
void record_norm(Recorder& recorder, double bytes, std::int64_t weights);

/// The activation function between an MLP's two GEMMs.
void record_activation(Recorder& recorder, const internal::Mlp& mlp, double output_bytes);

/// A tensor-parallel MLP, as part of `module`.
void record_mlp(Recorder& recorder, const internal::Mlp& mlp, Module module, bool input_is_saved);

Recording record_unit(const StepShape& shape, const Unit& unit);

}  // namespace twinrank::simulate
