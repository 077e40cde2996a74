#pragma once

#include "models/model_config.h"
#include "twinrank/core/internal/architecture.h"

namespace twinrank::data {

/// The model's layers, in order. Throws InputError for a bad value.
internal::Architecture read_architecture(const ModelConfig& config);

}  // namespace twinrank::data
