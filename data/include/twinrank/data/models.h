#pragma once

// Transformer architectures for the planner: built-in ones, and Hugging Face config.json files.

#include <span>
#include <string>

#include "twinrank/core/model.h"

namespace twinrank::data {

std::span<const Model> built_in_models();

/// Takes a built-in model's name, the path of a Hugging Face config.json, or the folder that
/// contains the file. Throws InputError for a bad file or an unsupported architecture.
Model load_model(const std::string& name_or_path);

}  // namespace twinrank::data
