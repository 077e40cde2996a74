#include "command.h"
#include "reports/report_parts.h"
#include "twinrank/validate/compare_files.h"

namespace twinrank::apps {
namespace {

using Paths = std::span<const std::string>;

Report settings_report(std::span<const validate::SettingDifference> settings, Paths paths) {
  Report report{.json = Json::array()};
  for (const auto& [name, left, right] : settings) {
    report.text +=
        fmt::format("  {} is {} in {} and {} in {}\n", name, left, paths[0], right, paths[1]);
    report.json.push_back({{"name", name}, {"left_value", left}, {"right_value", right}});
  }
  return report;
}

Report operation_report(const validate::OperationDifference& operation, Paths paths) {
  const auto shown = [](const std::string& label) {
    return label.empty() ? "absent" : internal::in_quotes(label);
  };
  const std::string which = operation.left_label == operation.right_label
                                ? shown(operation.left_label)
                                : fmt::format("{} in {} and {} in {}", shown(operation.left_label),
                                              paths[0], shown(operation.right_label), paths[1]);
  return {fmt::format("The first operation that differs is number {} on rank {}: {}\n",
                      operation.number, operation.rank, which),
          {{"rank", operation.rank},
           {"number", operation.number},
           {"left_label", operation.left_label},
           {"right_label", operation.right_label}}};
}

std::string identical_text(const validate::FileComparison& comparison) {
  return fmt::format("identical: {} and {} on {}{}\n", counted(comparison.input_count, "input"),
                     counted(comparison.output_count, "output"),
                     counted(comparison.world_size, "rank"),
                     comparison.operation_count == 0
                         ? ""
                         : ", and " + counted(comparison.operation_count, "operation"));
}

Report compare(const Arguments& arguments) {
  const Paths paths = arguments.operands();
  const ProgressLine progress("Comparing");
  const validate::FileComparison comparison = validate::compare_files(paths[0], paths[1]);
  const bool identical = comparison.identical();
  Report report{identical ? identical_text(comparison) : "",
                {{"left", paths[0]},
                 {"right", paths[1]},
                 {"identical", identical},
                 {"operations_compared", comparison.operation_count},
                 {"first_operation", nullptr}},
                identical ? ExitStatus::fine : ExitStatus::differs_or_faulty};
  const auto add = [&](const char* part, const Report& differences) {
    report.json[part] = differences.json;
    if (!differences.json.empty())
      report.text += fmt::format("The {} differ:\n{}", part, differences.text);
  };
  add("settings", settings_report(comparison.settings, paths));
  add("inputs", differences_report(comparison.inputs, paths[0], paths[1]));
  add("outputs", differences_report(comparison.outputs, paths[0], paths[1]));
  if (comparison.first_operation) {
    const Report operation = operation_report(*comparison.first_operation, paths);
    report.text += operation.text;
    report.json["first_operation"] = operation.json;
  }
  return report;
}

}  // namespace

Command compare_command() {
  return {
      "compare",   "Compare two fixtures bit for bit, and name the first operation that differs",
      "A.h5 B.h5", "ring-out.h5 ring-elsewhere.h5",
      2,           2,
      {},          compare};
}

}  // namespace twinrank::apps
