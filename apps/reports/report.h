#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace twinrank::apps {

using Json = nlohmann::ordered_json;

enum class ExitStatus : std::uint8_t {
  fine = 0,
  differs_or_faulty = 1,
  bad_input = 2,
  machine_lacks = 3
};

/// A result, for people and for scripts.
struct Report {
  std::string text;
  /// Null prints nothing.
  Json json = Json::object();
  ExitStatus status = ExitStatus::fine;
};

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// Bytes that are not UTF-8, which names in files can hold, become U+FFFD. -1 gives one line.
std::string json_text(const Json& json, int indent = -1);

/// What fixtures that we write give as their producer.
std::string producer();

}  // namespace twinrank::apps
