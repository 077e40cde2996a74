#pragma once

// The table of model types, data/model_types.json. docs/models.md explains the parts of an entry.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace twinrank::data {

/// The entry of a language model, with everything that it inherits. Null if the type is not one.
const nlohmann::json* find_language_model(const std::string& type);

/// The entry of a model that holds a language model in its `text_config`, or null.
const nlohmann::json* find_wrapper(const std::string& type);

/// The types of language model, in alphabetical order.
std::vector<std::string> language_model_types();

}  // namespace twinrank::data
