// Reads the values of a Hugging Face config.json, and checks the type of each.

#include "models/model_config.h"

#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// A value as JSON text for messages, with the contents of a list or an object left out.
std::string brief_text(const nlohmann::json& value) {
  if (value.is_structured()) return value.is_array() ? "[...]" : "{...}";
  return value.dump(/*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/false,
                    nlohmann::json::error_handler_t::replace);
}

[[noreturn]] void refuse_value(const std::string& key, const nlohmann::json& value,
                               const char* expected) {
  internal::refuse("{} is {}; use {}", key, internal::in_quotes(brief_text(value)), expected);
}

std::int64_t count_in(const std::string& key, const nlohmann::json& value) {
  // No model has a size near this limit, which keeps the conversion to an integer in range.
  constexpr double kMaxCount = 0x1p31;
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > kMaxCount || number != std::floor(number))
    refuse_value(key, value, "a whole number up to 2^31, without quotes");
  return static_cast<std::int64_t>(number);
}

}  // namespace

ModelConfig::ModelConfig(const nlohmann::json& object) : object_(&object) {
  if (!object.is_object())
    internal::refuse("the file holds no JSON object; give a model's config.json");
}

bool ModelConfig::has(const std::string& key) const {
  return object_->contains(key) && !is_null(key);
}

bool ModelConfig::is_null(const std::string& key) const {
  return object_->contains(key) && object_->at(key).is_null();
}

const nlohmann::json* ModelConfig::find(const std::string& key) {
  keys_read_.insert(key);
  return has(key) ? &object_->at(key) : nullptr;
}

std::int64_t ModelConfig::count(const std::string& key) {
  if (!has(key)) internal::refuse("{} is missing; add it", key);
  const std::int64_t value = count_or(key, 0);
  if (value == 0) refuse_value(key, /*value=*/0, "a whole number from 1");
  return value;
}

std::int64_t ModelConfig::count_or(const std::string& key, std::int64_t fallback) {
  const auto* value = find(key);
  return value == nullptr ? fallback : count_in(key, *value);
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

const nlohmann::json::array_t& ModelConfig::items(const std::string& key) {
  static const nlohmann::json::array_t kNone;
  const auto* value = find(key);
  if (value != nullptr && !value->is_array()) refuse_value(key, *value, "a list");
  return value == nullptr ? kNone : value->get_ref<const nlohmann::json::array_t&>();
}

std::set<std::int64_t> ModelConfig::counts(const std::string& key) {
  std::set<std::int64_t> numbers;
  for (const auto& item : items(key)) numbers.insert(count_in("an item of " + key, item));
  return numbers;
}

std::vector<std::string> ModelConfig::list(const std::string& key) {
  std::vector<std::string> texts;
  for (const auto& item : items(key)) texts.push_back(brief_text(item));
  return texts;
}

std::vector<std::string> ModelConfig::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!keys_read_.contains(key) && !value.is_null()) keys.push_back(key);
  }
  return keys;
}

}  // namespace twinrank::data
