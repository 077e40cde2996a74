#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

namespace twinrank::data {

/// The keys of a config.json, which remembers those that were asked for. Null counts as absent.
/// Each getter throws InputError for a value of the wrong kind.
class ModelConfig {
 public:
  explicit ModelConfig(const nlohmann::json& object);

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  /// It must be there.
  std::int64_t count(const std::string& key);
  std::int64_t count_or(const std::string& key, std::int64_t fallback);
  double number_or(const std::string& key, double fallback);
  bool flag_or(const std::string& key, bool fallback);
  std::string text_or(const std::string& key, const std::string& fallback);
  std::set<std::int64_t> counts(const std::string& key);
  /// Each item as JSON, so a string keeps its quotes.
  std::vector<std::string> list(const std::string& key);

  std::vector<std::string> unread_keys() const;

 private:
  const nlohmann::json* find(const std::string& key);
  /// Empty if it is absent.
  const nlohmann::json::array_t& items(const std::string& key);

  const nlohmann::json* object_;
  std::set<std::string> read_;
};

}  // namespace twinrank::data
