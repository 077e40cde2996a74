#include "model_config.h"

#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// Nested values are left out, since writing those takes a stack as deep as they are.
std::string brief_text(const nlohmann::ordered_json& value) {
  if (value.is_structured()) return value.is_array() ? "[...]" : "{...}";
  return value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

[[noreturn]] void refuse_value(const std::string& key, const nlohmann::ordered_json& value,
                               const char* wanted) {
  internal::refuse("{} is {}; use {}", key, internal::in_quotes(brief_text(value)), wanted);
}

}  // namespace

ModelConfig::ModelConfig(const nlohmann::ordered_json& object) : object_(&object) {
  if (!object.is_object()) internal::refuse("it holds no JSON object; give a model's config.json");
}

bool ModelConfig::has(const std::string& key) const {
  return object_->contains(key) && !is_null(key);
}

bool ModelConfig::is_null(const std::string& key) const {
  return object_->contains(key) && object_->at(key).is_null();
}

const nlohmann::ordered_json* ModelConfig::find(const std::string& key) {
  read_.insert(key);
  return has(key) ? &object_->at(key) : nullptr;
}

std::int64_t ModelConfig::count(const std::string& key) {
  if (!has(key)) internal::refuse("{} is missing; add it", key);
  const std::int64_t value = count_or(key, 0);
  if (value == 0) refuse_value(key, 0, "a whole number from 1");
  return value;
}

std::int64_t ModelConfig::count_or(const std::string& key, std::int64_t fallback) {
  const auto* value = find(key);
  if (value == nullptr) return fallback;
  const double number = value->is_number() ? value->get<double>() : -1;
  if (number < 0 || number > 0x1p31 || number != std::floor(number))
    refuse_value(key, *value, "a whole number up to 2^31, without quotes");
  return static_cast<std::int64_t>(number);
}

double ModelConfig::number_or(const std::string& key, double fallback) {
  const auto* value = find(key);
  if (value != nullptr && !value->is_number())
    refuse_value(key, *value, "a number, without quotes");
  return value == nullptr ? fallback : value->get<double>();
}

bool ModelConfig::flag_or(const std::string& key, bool fallback) {
  const auto* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse_value(key, *value, "true or false");
  return value == nullptr ? fallback : value->get<bool>();
}

std::string ModelConfig::text_or(const std::string& key, const std::string& fallback) {
  const auto* value = find(key);
  if (value != nullptr && !value->is_string()) refuse_value(key, *value, "a string");
  return value == nullptr ? fallback : value->get<std::string>();
}

std::vector<std::string> ModelConfig::list(const std::string& key) {
  const auto* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) refuse_value(key, *value, "a list");
  std::vector<std::string> items;
  for (const auto& item : *value) items.push_back(brief_text(item));
  return items;
}

std::vector<std::string> ModelConfig::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!read_.contains(key) && !value.is_null()) keys.push_back(key);
  }
  return keys;
}

}  // namespace twinrank::data
