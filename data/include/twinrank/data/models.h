#pragma once

#include <span>
#include <string>

#include "twinrank/core/model.h"

namespace twinrank::data {

std::span<const Model> built_in_models();

/// A built-in model, or else a Hugging Face config.json or the folder that has one. Throws
/// InputError, also for a kind of model that `Model` cannot hold.
Model load_model(const std::string& name_or_path);

}  // namespace twinrank::data
