#include <algorithm>

#include "command.h"
#include "common_flags.h"
#include "report_parts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/fixture.h"

namespace twinrank::cli {
namespace {

/// Its algorithm, world size and parameters, with the defaults filled in where they are known.
Named<std::string> settings_of(const std::string& path, const data::Fixture& fixture) {
  Parameters parameters = fixture.problem.parameters;
  const auto known = std::ranges::find(catalogue(), fixture.algorithm, &Algorithm::name);
  if (known != catalogue().end()) {
    parameters = internal::placed(path, [&] { return resolve(known->parameters, parameters); });
  }
  Named<std::string> settings{{"algorithm", internal::in_quotes(fixture.algorithm)},
                              {"world_size", std::to_string(fixture.problem.world_size())}};
  for (const auto& [name, value] : parameters.values()) {
    settings.emplace("parameter " + internal::in_quotes(name), to_string(value));
  }
  return settings;
}

Report settings_report(Named<std::string> left, Named<std::string> right,
                       std::span<const std::string> paths) {
  for (const auto& [name, value] : left) right.try_emplace(name, "absent");
  Report report{.json = Json::array()};
  for (const auto& [name, value] : right) {
    const std::string& other = left.try_emplace(name, "absent").first->second;
    if (other == value) continue;
    report.text +=
        fmt::format("  {} is {} in {} and {} in {}\n", name, other, paths[0], value, paths[1]);
    report.json.push_back({{"name", name}, {"left_value", other}, {"right_value", value}});
  }
  return report;
}

std::size_t tensor_count(const std::vector<Arrays>& ranks) {
  std::size_t count = 0;
  for (const Arrays& arrays : ranks) count += arrays.size();
  return count;
}

Report compare(const Arguments& arguments) {
  const std::vector<std::string>& paths = arguments.operands();
  const data::Fixture left = data::read_fixture(paths[0], {.exact = false});
  const data::Fixture right = data::read_fixture(paths[1], {.exact = false});

  Report report{.json = {{"left", paths[0]}, {"right", paths[1]}, {"identical", true}}};
  const auto add = [&](const char* part, const Report& differences) {
    report.json[part] = differences.json;
    if (differences.json.empty()) return;
    report.text += fmt::format("The {} differ:\n{}", part, differences.text);
    report.json["identical"] = false;
    report.status = ExitStatus::differs_or_faulty;
  };
  add("settings",
      settings_report(settings_of(paths[0], left), settings_of(paths[1], right), paths));
  add("inputs", differences_report(validate::compare(left.problem.inputs, right.problem.inputs),
                                   paths[0], paths[1]));
  add("outputs",
      differences_report(validate::compare(left.outputs, right.outputs), paths[0], paths[1]));
  if (report.status == ExitStatus::fine) {
    report.text = fmt::format(
        "identical: {} and {} on {}\n", counted(tensor_count(left.problem.inputs), "input"),
        counted(tensor_count(left.outputs), "output"), counted(left.problem.world_size(), "rank"));
  }
  return report;
}

}  // namespace

Command compare_command() {
  return {"compare",   "Compare two fixtures' parameters, inputs and outputs, bit for bit",
          "A.h5 B.h5", "ring-out.h5 ring-elsewhere.h5",
          2,           2,
          {},          compare};
}

}  // namespace twinrank::cli
