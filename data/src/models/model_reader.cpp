// Finds the language model in a config.json, which is the whole file or its text_config, and turns
// it into a Model.

#include "models/model_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/blocks.h"
#include "models/layers.h"
#include "models/model_types.h"
#include "models/unmodelled.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// Empty if the object has no model_type.
std::string model_type_in(const nlohmann::json& object) {
  const auto type = object.value("model_type", nlohmann::json());
  if (!type.is_null() && !type.is_string()) refuse_config_value("model_type", type, "a string");
  return type.is_null() ? "" : type.get<std::string>();
}

const nlohmann::json& entry_for_type(const std::string& type) {
  if (type.empty())
    internal::refuse("model_type is missing; give the model's config.json as it is published");
  if (const auto* entry = find_language_model(type)) return *entry;
  internal::refuse(
      "model_type is {}, whose layers twinrank does not know; plan another model, or add this type "
      "to twinrank as docs/models.md describes. The known types are {}",
      internal::in_quotes(type), fmt::join(language_model_types(), ", "));
}

/// Sets the public fields that the file gives but that no layer uses. A program that then edits
/// `has_experts` finds the file's sizes in them.
void keep_unused_sizes(const ModelConfig& config, Model& model) {
  if (config.count_or("num_experts", 0) == 0) return;
  if (std::ranges::count(model.has_experts, true) == model.layers)
    model.intermediate = config.count_or("intermediate_size", model.intermediate);
  if (model.experts > 0 || model.extension) return;
  const internal::Moe moe = read_moe(config);
  model.has_experts.assign(model.layers, false);
  model.experts = moe.experts;
  model.top_k = moe.top_k;
  model.expert_intermediate = moe.expert.intermediate;
  model.shared_intermediate = moe.shared.intermediate;
}

Model read_language_model(const nlohmann::json& object, const std::string& type) {
  const ModelConfig config(object, entry_for_type(type));
  refuse_foreign_layers(config);
  Model model = internal::model_of(read_architecture(config));
  keep_unused_sizes(config, model);
  model.published_context_tokens = config.count_or("max_position_embeddings", 0);
  model.unmodelled = notes_on_language_model(config, model.layers);
  return model;
}

/// The value of tie_word_embeddings that the language model is built with, or null for the default
/// of its type. Which object's key counts depends on the wrapper's class in transformers.
nlohmann::json tie_in_wrapper(const nlohmann::json& file, const nlohmann::json& text,
                              const nlohmann::json& wrapper) {
  const auto outer = file.value("tie_word_embeddings", nlohmann::json());
  if (!outer.is_null() && !outer.is_boolean())
    refuse_config_value("tie_word_embeddings", outer, "true or false");
  const std::string tied_by = wrapper.value("tied_by", "wrapper");
  const bool tied =
      outer.is_null() ? wrapper.value("tie_word_embeddings", false) : outer.get<bool>();
  if (tied_by == "wrapper" || (tied_by == "either" && tied)) return tied;
  return text.value("tie_word_embeddings", nlohmann::json());
}

Model read_wrapped_model(const nlohmann::json& file, const nlohmann::json& wrapper) {
  nlohmann::json text = file.value("text_config", nlohmann::json());
  // Older files of some wrappers have the language model's keys in the outer object.
  const bool is_flat = text.is_null() && wrapper.value("may_be_flat", false);
  if (text.is_null())
    text = is_flat ? file : wrapper.value("text_config", nlohmann::json::object());
  if (!text.is_object()) refuse_config_value("text_config", text, "an object");
  const auto inner_tie = text.value("tie_word_embeddings", nlohmann::json());
  text["tie_word_embeddings"] = tie_in_wrapper(file, text, wrapper);
  const auto read = [&] {
    refuse_unmodelled_layers(text);
    const std::string type = model_type_in(text);
    const bool is_own_type = !type.empty() && find_wrapper(type) == nullptr;
    return read_language_model(text, is_own_type ? type : wrapper.value("text_type", type));
  };
  Model model = is_flat ? read() : internal::with_error_context("text_config", read);
  if (inner_tie.is_boolean() && inner_tie.get<bool>() != model.tied_embeddings) {
    model.unmodelled.push_back(fmt::format(
        "The plan has {} embeddings, because the outer tie_word_embeddings, or its default, "
        "overrides the one in text_config.",
        model.tied_embeddings ? "tied" : "untied"));
  }
  return model;
}

}  // namespace

Model model_from(const nlohmann::json& file, const std::string& name) {
  if (!file.is_object())
    internal::refuse("the file holds no JSON object; give a model's config.json");
  // This comes before the type, because naming the feature is the more useful message.
  refuse_unmodelled_layers(file);
  const std::string type = model_type_in(file);
  const nlohmann::json unlisted_wrapper = {{"tied_by", "either"}};
  const nlohmann::json* wrapper = find_wrapper(type);
  const bool has_text = file.contains("text_config") && !file.at("text_config").is_null();
  if (has_text && wrapper == nullptr && find_language_model(type) == nullptr)
    wrapper = &unlisted_wrapper;
  Model model =
      wrapper == nullptr ? read_language_model(file, type) : read_wrapped_model(file, *wrapper);
  model.name = name;
  const std::vector<std::string> notes = notes_on_file(file, wrapper != nullptr);
  model.unmodelled.insert(model.unmodelled.begin(), notes.begin(), notes.end());
  return model;
}

}  // namespace twinrank::data
