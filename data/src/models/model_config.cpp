// Finds the value of each setting of a model, and checks its type.

#include "models/model_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// In these keys, null switches a feature off. In any other key it stands for the default.
constexpr std::array kNullableKeys = {"num_key_value_heads",
                                      "sliding_window",
                                      "attention_chunk_size",
                                      "q_lora_rank",
                                      "n_group",
                                      "topk_group",
                                      "attn_logit_softcapping",
                                      "final_logit_softcapping"};

/// A value as JSON text for messages, with the contents of a list or an object left out.
std::string brief_text(const nlohmann::json& value) {
  if (value.contains("__float__") && value.at("__float__").is_string())
    return value.at("__float__").get<std::string>();
  if (value.is_structured()) return value.is_array() ? "[...]" : "{...}";
  return value.dump(/*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/false,
                    nlohmann::json::error_handler_t::replace);
}

std::int64_t count_in(const std::string& key, const nlohmann::json& value) {
  // No model has a size near this limit, which keeps the conversion to an integer in range.
  constexpr double kMaxCount = 0x1p31;
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > kMaxCount || number != std::floor(number))
    refuse_config_value(key, value, "a whole number up to 2^31, without quotes");
  return static_cast<std::int64_t>(number);
}

std::string text_in(const std::string& key, const nlohmann::json& value) {
  if (!value.is_string()) refuse_config_value(key, value, "a string");
  return value.get<std::string>();
}

template <typename Item>
std::vector<Item> list_in(const std::string& key, const nlohmann::json& value,
                          Item (*item_in)(const std::string&, const nlohmann::json&)) {
  if (!value.is_null() && !value.is_array()) refuse_config_value(key, value, "a list");
  std::vector<Item> items;
  items.reserve(value.size());
  for (const auto& item : value)
    items.push_back(item_in(fmt::format("{}[{}]", key, items.size()), item));
  return items;
}

}  // namespace

void refuse_config_value(const std::string& key, const nlohmann::json& value,
                         const std::string& expected) {
  internal::refuse("{} is {}; use {}", key, internal::in_quotes(brief_text(value)), expected);
}

ModelConfig::Setting ModelConfig::find(const std::string& name) const {
  const nlohmann::json& switches = entry_->at("switches");
  if (!switches.contains(name)) return find_key(name);
  const nlohmann::json& fixed = switches.at(name);
  const std::string reference = fixed.is_string() ? fixed.get<std::string>() : "";
  return reference.starts_with('$') ? find_key(reference.substr(1)) : Setting{name, &fixed};
}

ModelConfig::Setting ModelConfig::find_key(const std::string& key) const {
  static const nlohmann::json kNull;
  const nlohmann::json& defaults = entry_->at("defaults");
  if (!defaults.contains(key)) return {key, &kNull};
  const auto is_given = [&](const std::string& name) {
    return file_->contains(name) && !file_->at(name).is_null();
  };
  // If a file has both a key and its alias, transformers takes the alias.
  for (const auto& [alias, target] : entry_->at("aliases").items()) {
    if (target == key && is_given(alias)) return {alias, &file_->at(alias)};
  }
  if (is_given(key) || (file_->contains(key) && std::ranges::count(kNullableKeys, key) > 0))
    return {key, &file_->at(key)};
  return {key, &defaults.at(key)};
}

bool ModelConfig::has(const std::string& name) const { return !value(name).is_null(); }

std::int64_t ModelConfig::size(const std::string& name) const {
  const std::int64_t count = count_or(name, 0);
  if (count == 0) refuse_config_value(key_of(name), value(name), "a whole number from 1");
  return count;
}

std::int64_t ModelConfig::count_or(const std::string& name, std::int64_t fallback) const {
  const auto [key, found] = find(name);
  return found->is_null() ? fallback : count_in(key, *found);
}

bool ModelConfig::is_positive(const std::string& name) const {
  const auto [key, found] = find(name);
  if (found->is_null()) return false;
  if (!found->is_number()) refuse_config_value(key, *found, "a finite number, without quotes");
  return found->get<double>() > 0;
}

bool ModelConfig::flag_or(const std::string& name, bool fallback) const {
  const auto [key, found] = find(name);
  if (found->is_null()) return fallback;
  if (!found->is_boolean()) refuse_config_value(key, *found, "true or false");
  return found->get<bool>();
}

std::string ModelConfig::text(const std::string& name) const {
  return has(name) ? text_in(key_of(name), value(name)) : "";
}

std::vector<std::int64_t> ModelConfig::counts(const std::string& name) const {
  return list_in(key_of(name), value(name), count_in);
}

std::vector<std::string> ModelConfig::texts(const std::string& name) const {
  return list_in(key_of(name), value(name), text_in);
}

}  // namespace twinrank::data
