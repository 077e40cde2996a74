#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace twinrank::data {

/// Throws InputError: "KEY is VALUE; use EXPECTED".
[[noreturn]] void refuse_config_value(const std::string& key, const nlohmann::json& value,
                                      const std::string& expected);

/// The settings of a language model: its config.json, seen through the entry for its model_type.
/// A setting is the entry's switch of that name. Otherwise it is the file's key of that name, if
/// the entry has a default for the key. Each getter throws InputError for a value of the wrong
/// type.
class ModelConfig {
 public:
  /// Both objects must outlive the ModelConfig.
  ModelConfig(const nlohmann::json& file, const nlohmann::json& entry)
      : file_(&file), entry_(&entry) {}

  const nlohmann::json& file() const { return *file_; }
  const nlohmann::json& entry() const { return *entry_; }

  /// The setting's name as the file spells it, for messages.
  std::string key_of(const std::string& name) const { return find(name).key; }
  /// The setting as it is, which is null if this type of model has no such setting.
  const nlohmann::json& value(const std::string& name) const { return *find(name).value; }
  bool has(const std::string& name) const;

  /// An integer of at least 1.
  std::int64_t size(const std::string& name) const;
  /// An integer of at least 0.
  std::int64_t count_or(const std::string& name, std::int64_t fallback) const;
  /// Whether a number, such as a dropout probability, is above 0.
  bool is_positive(const std::string& name) const;
  bool flag_or(const std::string& name, bool fallback) const;
  bool flag(const std::string& name) const { return flag_or(name, false); }

  // These three are empty if there is no such setting.
  std::string text(const std::string& name) const;
  std::vector<std::int64_t> counts(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;

 private:
  struct Setting {
    std::string key;
    const nlohmann::json* value;
  };

  Setting find(const std::string& name) const;
  Setting find_key(const std::string& key) const;

  const nlohmann::json* file_;
  const nlohmann::json* entry_;
};

}  // namespace twinrank::data
