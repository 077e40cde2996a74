#pragma once

#include "planning/emit/launch.h"

namespace twinrank::simulate::emit {

/// Whether the model needs Megatron-LM's HybridModel, in which each block counts as a layer.
/// GPTModel has only layers of attention followed by an MLP or an MoE.
bool is_megatron_hybrid(const internal::Architecture& model);

/// The model's sizes. A hybrid model's pattern also says where the pipeline's chunks end.
void write_megatron_model(const Launch& launch, CommandLine& line);

}  // namespace twinrank::simulate::emit
