#pragma once

// The JSON that reports are built from. A file that includes this header links nlohmann_json.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "twinrank/core/parameters.h"

namespace twinrank::internal {

/// Keys are printed in the order in which they were added.
using Json = nlohmann::ordered_json;

/// One section of a report, in both forms. Building the two together keeps them in step.
struct TextAndJson {
  std::string text;
  Json json = Json::object();
};

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json parameter_json(const ParameterValue& value);
/// An object with one key for each parameter.
Json parameters_json(const Parameters& parameters);

/// Serialises `json`, on one line unless `indent` is given. Names read from files may hold bytes
/// that are not UTF-8, and each such byte becomes U+FFFD.
std::string json_text(const Json& json, int indent = -1);

}  // namespace twinrank::internal
