// Puts an explanation of wrong outputs into words, by listing how its problem differs from the
// declared one.

#include "catalogue/hints/text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "catalogue/hints/scales.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate::hints {
namespace {

/// Lists the parameters that differ from `baseline` as `--set` takes them, leaving out lists.
std::string settings_text(const Parameters& parameters, const Parameters& baseline) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : parameters.values()) {
    if (baseline.contains(name) && baseline.values().at(name) == value) continue;
    std::visit(
        [&]<typename Value>(const Value& held) {
          if constexpr (!std::is_same_v<Value, std::vector<std::int64_t>>) {
            settings.push_back(fmt::format("{}={}", name, held));
          }
        },
        value);
  }
  return fmt::to_string(fmt::join(settings, " "));
}

/// The first values of an input that was derived from the outputs.
std::string values_text(const Array& array) {
  constexpr std::int64_t kMostValues = 32;
  const std::int64_t count = array.shape().elements();
  std::vector<std::string> values;
  values.reserve(kMostValues);
  for (std::int64_t i = 0; i < std::min(count, kMostValues); ++i) {
    values.push_back(is_integer(array.dtype()) ? fmt::to_string(array.integer_at(i))
                                               : fmt::format("{:.3g}", array.number_at(i)));
  }
  return fmt::format("[{}{}]", fmt::join(values, ", "), count > kMostValues ? ", ..." : "");
}

/// One phrase for each input that `problem` adds or replaces, and one for those that it lacks.
std::vector<std::string> input_changes(const Problem& problem, const Problem& declared) {
  // Data-parallel replicas can differ in which optional inputs they have.
  const std::set<std::string> names = tensor_names(problem.inputs);
  std::vector<std::string> changes;
  for (const std::string& name : names) {
    // The phrase quotes the first rank whose tensor changed.
    for (int rank = 0; rank < problem.world_size(); ++rank) {
      const auto now = problem.inputs[rank].find(name);
      const auto before = declared.inputs[rank].find(name);
      if (now == problem.inputs[rank].end()) continue;
      if (before != declared.inputs[rank].end() && before->second == now->second) continue;
      if (const auto mistake = name_of_misreading(name, declared.inputs[rank], now->second)) {
        changes.push_back("with " + *mistake);
        break;
      }
      const bool is_replicated = std::ranges::all_of(problem.inputs, [&](const Arrays& other) {
        return other.contains(name) && other.at(name) == now->second;
      });
      changes.push_back(fmt::format("with the input {} = {}{}", name, values_text(now->second),
                                    is_replicated ? "" : fmt::format(" on rank {}", rank)));
      break;
    }
  }
  std::vector<std::string> omitted;
  for (const std::string& name : tensor_names(declared.inputs)) {
    if (!names.contains(name)) omitted.push_back(name);
  }
  if (!omitted.empty()) {
    changes.push_back(fmt::format("without the input{} {}", omitted.size() > 1 ? "s" : "",
                                  fmt::join(omitted, ", ")));
  }
  return changes;
}

}  // namespace

std::string assumptions_text(const Problem& declared, const AlgorithmRecord& record) {
  std::string text = "recomputed with " + settings_text(declared.parameters, /*baseline=*/{});
  if (record.convention) text += ", and " + record.convention(declared.inputs.front());
  return text;
}

std::string shares_text(const std::string& output) {
  return fmt::format(
      "the values shown for {} are sums over each group; store each rank's share of that sum, from "
      "before any all-reduce",
      output);
}

std::string changes_text(const Problem& problem, const Problem& declared) {
  const std::string settings = settings_text(problem.parameters, declared.parameters);
  std::vector<std::string> changes = input_changes(problem, declared);
  if (!settings.empty()) changes.insert(changes.begin(), "with " + settings);
  return fmt::to_string(fmt::join(changes, " and "));
}

std::string explanation_text(const Explanation& explanation, const Problem& declared) {
  const std::string settings = settings_text(explanation.problem.parameters, declared.parameters);
  std::vector<std::string> remedies;
  if (!settings.empty()) remedies.push_back(fmt::format("`--set {}`", settings));
  if (explanation.problem.inputs != declared.inputs) {
    remedies.emplace_back("the inputs that your code uses");
  }

  const std::string result =
      explanation.is_within_rounding
          ? "the stored outputs are within rounding"
          : fmt::format(
                "the relative error of {} falls from {:.2g} to {:.2g}, though some output is still "
                "wrong",
                fmt::join(explanation.compared, ", "), explanation.declared_misfit,
                explanation.misfit);
  return fmt::format(
      "{}, {}; if your code is meant to work that way, import the outputs again with {}, and "
      "otherwise look there for the bug",
      changes_text(explanation.problem, declared), result, fmt::join(remedies, " and "));
}

std::optional<Hint> explain_by_search(const WrongOutputs& outputs,
                                      std::span<const Proposer> proposers) {
  const std::optional<Explanation> explanation = find_explanation(outputs, proposers);
  if (!explanation) return std::nullopt;
  return Hint{explanation_text(*explanation, outputs.declared), explanation->is_within_rounding};
}

}  // namespace twinrank::validate::hints
