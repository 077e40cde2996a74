#pragma once

#include <string>

#include "models/model_config.h"
#include "twinrank/core/model.h"

namespace twinrank::data {

/// Interprets a config.json by its `model_type`. Throws InputError for a bad value or an
/// unsupported architecture.
Model model_from(ModelConfig config, const std::string& name);

}  // namespace twinrank::data
