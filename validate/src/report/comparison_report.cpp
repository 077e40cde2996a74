// The report of `twinrank compare`: the settings, inputs, outputs and first operation in which two
// fixtures (files that each store one run) differ.

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/validate/report.h"

namespace twinrank::validate {
namespace {

using internal::counted;
using internal::Json;
using internal::TextAndJson;

/// What the report calls the two files.
struct FileNames {
  std::string_view left;
  std::string_view right;
};

/// A type is null on the side that lacks the tensor. Elements are compared only if the types match.
Json difference_json(const Difference& difference) {
  const auto type_json = [](const std::optional<TensorType>& type) {
    return type ? Json(to_string(*type)) : Json();
  };
  Json json{{"rank", difference.rank},
            {"name", difference.name},
            {"left_type", type_json(difference.left_type)},
            {"right_type", type_json(difference.right_type)}};
  if (difference.differing_elements > 0) {
    json["differing_elements"] = difference.differing_elements;
    json["first_index"] = difference.first_index;
    json["left_value"] = difference.left_value;
    json["right_value"] = difference.right_value;
  }
  return json;
}

TextAndJson tensors_section(std::span<const Difference> differences, FileNames files) {
  // One fault often spoils a tensor on every rank, which would fill the terminal.
  constexpr std::size_t kMostLines = 8;
  TextAndJson section{.json = Json::array()};
  for (const Difference& difference : differences) {
    if (section.json.size() < kMostLines)
      section.text += fmt::format("  {}\n", describe(difference, files.left, files.right));
    section.json.push_back(difference_json(difference));
  }
  if (differences.size() > kMostLines) {
    section.text +=
        fmt::format("  and {} more, which --json lists\n", differences.size() - kMostLines);
  }
  return section;
}

TextAndJson settings_section(std::span<const SettingDifference> settings, FileNames files) {
  TextAndJson section{.json = Json::array()};
  for (const auto& [name, left, right] : settings) {
    section.text +=
        fmt::format("  {} is {} in {} and {} in {}\n", name, left, files.left, right, files.right);
    section.json.push_back({{"name", name}, {"left_value", left}, {"right_value", right}});
  }
  return section;
}

/// A label is empty if that side's rank had already finished.
TextAndJson operation_section(const OperationDifference& operation, FileNames files) {
  const auto shown = [](const std::string& label) {
    return label.empty() ? "absent" : internal::in_quotes(label);
  };
  const std::string labels =
      operation.left_label == operation.right_label
          ? shown(operation.left_label)
          : fmt::format("{} in {} and {} in {}", shown(operation.left_label), files.left,
                        shown(operation.right_label), files.right);
  return {fmt::format("The first operation that differs is number {} on rank {}: {}\n",
                      operation.number, operation.rank, labels),
          {{"rank", operation.rank},
           {"number", operation.number},
           {"left_label", operation.left_label},
           {"right_label", operation.right_label}}};
}

std::string identical_text(const FileComparison& comparison) {
  return fmt::format("identical: {} and {} on {}{}\n", counted(comparison.input_count, "input"),
                     counted(comparison.output_count, "output"),
                     counted(comparison.world_size, "rank"),
                     comparison.operation_count == 0
                         ? ""
                         : ", and " + counted(comparison.operation_count, "operation"));
}

TextAndJson comparison_report(const FileComparison& comparison, FileNames files) {
  TextAndJson whole{comparison.identical() ? identical_text(comparison) : "",
                    {{"left", files.left},
                     {"right", files.right},
                     {"identical", comparison.identical()},
                     {"operations_compared", comparison.operation_count},
                     {"first_operation", nullptr}}};
  const auto add_section = [&](const char* key, const TextAndJson& section) {
    whole.json[key] = section.json;
    if (!section.json.empty()) whole.text += fmt::format("The {} differ:\n{}", key, section.text);
  };
  add_section("settings", settings_section(comparison.settings, files));
  add_section("inputs", tensors_section(comparison.inputs, files));
  add_section("outputs", tensors_section(comparison.outputs, files));
  if (comparison.first_operation) {
    const TextAndJson operation = operation_section(*comparison.first_operation, files);
    whole.text += operation.text;
    whole.json["first_operation"] = operation.json;
  }
  return whole;
}

}  // namespace

std::string comparison_text(const FileComparison& comparison, const std::string& left,
                            const std::string& right) {
  return comparison_report(comparison, {left, right}).text;
}

std::string comparison_json(const FileComparison& comparison, const std::string& left,
                            const std::string& right) {
  return internal::json_text(comparison_report(comparison, {left, right}).json);
}

}  // namespace twinrank::validate
