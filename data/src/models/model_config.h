#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

namespace twinrank::data {

/// Typed access to a Hugging Face config.json. The class remembers which keys were read, so that
/// the plan can warn about the keys that it ignored. A null value counts as absent. Each getter
/// throws InputError for a value of the wrong type.
class ModelConfig {
 public:
  /// `object` must outlive the ModelConfig.
  explicit ModelConfig(const nlohmann::json& object);

  bool has(const std::string& key) const;
  /// Whether the key is present with the value null, which for some keys differs from absent.
  bool is_null(const std::string& key) const;
  /// A required integer of at least 1.
  std::int64_t count(const std::string& key);
  /// An optional integer of at least 0.
  std::int64_t count_or(const std::string& key, std::int64_t fallback);
  double number_or(const std::string& key, double fallback);
  bool flag_or(const std::string& key, bool fallback);
  std::string text_or(const std::string& key, const std::string& fallback);
  /// An optional list of integers, such as layer indices.
  std::set<std::int64_t> counts(const std::string& key);
  /// An optional list, with each item as JSON text, so a string keeps its quotes.
  std::vector<std::string> list(const std::string& key);

  std::vector<std::string> unread_keys() const;

 private:
  /// Marks the key as read. Returns null if the key is absent.
  const nlohmann::json* find(const std::string& key);
  /// The items of a list, or none if the key is absent.
  const nlohmann::json::array_t& items(const std::string& key);

  const nlohmann::json* object_;
  std::set<std::string> keys_read_;
};

}  // namespace twinrank::data
