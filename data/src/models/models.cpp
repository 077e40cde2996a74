// Finds a model by a built-in name or by the path of its Hugging Face config.json. The built-in
// models are the configs in data/models.json, which is compiled in.

#include "twinrank/data/models.h"

#include <nlohmann/json.hpp>

#include "files/nesting.h"
#include "models/model_reader.h"
#include "preset_texts.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/internal/from_text.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

/// "Llama-3.1-8B" for Llama-3.1-8B/config.json, and "mine" for mine.json.
std::string name_for(const std::filesystem::path& path) {
  const std::string folder = path.parent_path().filename();
  // The folder may be "", "." or "..", none of which names a model.
  const bool folder_has_name = folder.find_first_not_of('.') != std::string::npos;
  return path.filename() == "config.json" && folder_has_name ? folder : path.stem().string();
}

/// Python's json module writes Infinity, -Infinity and NaN, which are not JSON. This spells them as
/// transformers 5 does: {"__float__": "Infinity"}.
std::string with_floats_as_objects(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view token = text.substr(0, json_token_length(text));
    bool is_float = false;
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (!text.starts_with(word)) continue;
      token = word;
      is_float = true;
    }
    result += is_float ? fmt::format(R"({{"__float__":"{}"}})", token) : token;
    text.remove_prefix(token.size());
  }
  return result;
}

/// Users' files are not parsed as `ordered_json`, whose time is quadratic in an object's keys.
nlohmann::json parse_json(const std::string& text) {
  try {
    return nlohmann::json::parse(with_floats_as_objects(text), /*cb=*/nullptr,
                                 /*allow_exceptions=*/true,
                                 /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    // Drop the library's "[json.exception...] " prefix, and its quotation of the raw input.
    const std::string_view what = error.what();
    const std::string_view reason = what.substr(what.find("] ") + 2);
    internal::refuse("the file is not JSON ({}); give a model's config.json as it is published",
                     reason.substr(0, reason.find("; last read")));
  }
}

Model parse_model(const std::string& text, const std::string& place, const std::string& name) {
  require_shallow_json(text, place);
  return internal::with_error_context(place, [&] { return model_from(parse_json(text), name); });
}

Model read_model(const std::filesystem::path& path) {
  return parse_model(read_text(path, kMostSettingsBytes), path, name_for(path));
}

}  // namespace

std::span<const Model> built_in_models() {
  static const std::vector<Model> kModels = [] {
    const auto configs = nlohmann::ordered_json::parse(kModelsText);
    std::vector<Model> models;
    for (const auto& [name, config] : configs.items())
      models.push_back(model_from(nlohmann::json(config), name));
    return models;
  }();
  return kModels;
}

Model model_from_text(const std::string& text, const std::string& name) {
  return parse_model(text, name, name);
}

Model load_model(const std::string& name_or_path) {
  const std::filesystem::path path = name_or_path;
  std::error_code ignored;
  if (std::filesystem::exists(path / "config.json", ignored))
    return read_model(path / "config.json");
  const bool is_path = name_or_path.find('/') != std::string::npos || path.extension() == ".json" ||
                       std::filesystem::is_regular_file(path, ignored);
  // A Hugging Face name, such as "meta-llama/Llama-3.1-8B", looks like a path that does not exist.
  if (is_path && path.extension() != ".json" && !std::filesystem::exists(path, ignored)) {
    internal::refuse(
        "{}: there is no such file, and nothing is downloaded; give the model's config.json, or a "
        "name from `twinrank list`",
        name_or_path);
  }
  return is_path ? read_model(path)
                 : internal::find_named(built_in_models(), name_or_path, "model");
}

}  // namespace twinrank::data
