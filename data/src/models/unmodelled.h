#pragma once

// What a config.json has that the planner does not model: refusals if a plan would mislead, and
// otherwise one sentence for each thing left out.

#include <string>
#include <vector>

#include "models/model_config.h"

namespace twinrank::data {

/// Throws InputError if the file has a key of layers that twinrank cannot plan.
void refuse_unmodelled_layers(const nlohmann::json& file);

/// Throws InputError if the file has a key of layers that its model_type lacks.
void refuse_foreign_layers(const ModelConfig& config);

/// Warnings about the whole file: towers, the head and quantisation.
std::vector<std::string> notes_on_file(const nlohmann::json& file, bool is_wrapper);

/// Warnings about the keys of the language model, which has this many layers.
std::vector<std::string> notes_on_language_model(const ModelConfig& config, std::int64_t layers);

}  // namespace twinrank::data
