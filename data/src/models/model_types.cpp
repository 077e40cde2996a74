// Loads the compiled-in table of model types.

#include "models/model_types.h"

#include <nlohmann/json.hpp>

#include "preset_texts.h"

namespace twinrank::data {
namespace {

/// Lays an entry over the one that it is `like`, and in the end over the common one.
nlohmann::json with_inherited_parts(const nlohmann::json& table, const std::string& type) {
  std::vector<const nlohmann::json*> lineage;
  for (std::string name = type; !name.empty(); name = lineage.back()->value("like", ""))
    lineage.push_back(&table.at("language_models").at(name));
  nlohmann::json entry = table.at("common");
  entry["aliases"] = nlohmann::json::object();
  for (; !lineage.empty(); lineage.pop_back())
    entry.update(*lineage.back(), /*merge_objects=*/true);
  entry["name"] = type;
  return entry;
}

const nlohmann::json& model_type_table() {
  static const nlohmann::json kTable = [] {
    const auto written = nlohmann::json::parse(kModelTypesText, /*cb=*/nullptr,
                                               /*allow_exceptions=*/true, /*ignore_comments=*/true);
    nlohmann::json table = written;
    for (const auto& [type, entry] : table.at("language_models").items())
      entry = with_inherited_parts(written, type);
    return table;
  }();
  return kTable;
}

const nlohmann::json* find_model_type(const char* section, const std::string& type) {
  const nlohmann::json& entries = model_type_table().at(section);
  return entries.contains(type) ? &entries.at(type) : nullptr;
}

}  // namespace

const nlohmann::json* find_language_model(const std::string& type) {
  return find_model_type("language_models", type);
}

const nlohmann::json* find_wrapper(const std::string& type) {
  return find_model_type("wrappers", type);
}

std::vector<std::string> language_model_types() {
  std::vector<std::string> types;
  for (const auto& [type, entry] : model_type_table().at("language_models").items())
    types.push_back(type);
  return types;
}

}  // namespace twinrank::data
