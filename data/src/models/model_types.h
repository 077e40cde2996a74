#pragma once

#include <string>

#include "models/model_config.h"
#include "twinrank/core/model.h"

namespace twinrank::data {

/// Throws InputError, also for a kind of model that `Model` cannot hold.
Model model_from(ModelConfig config, const std::string& name);

}  // namespace twinrank::data
