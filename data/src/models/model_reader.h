#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "twinrank/core/model.h"

namespace twinrank::data {

/// Interprets a config.json by its `model_type`. Throws InputError for a bad value or an
/// unsupported architecture.
Model model_from(const nlohmann::json& file, const std::string& name);

}  // namespace twinrank::data
