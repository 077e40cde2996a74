// Checks whether wrong outputs come from wrong parameters, such as a forgotten `causal=1`. It
// reruns the algorithm with every combination of its flags and choices, and reports the first
// combination whose outputs are close to the stored ones.

#include "catalogue/hints.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

/// This relative L2 error is above what 16-bit rounding gives, and far below what a different mask
/// or layout gives.
constexpr double kCloseRelativeError = 0.03;

/// The possible values of a flag or a choice. Other kinds of parameter have too many to try.
std::vector<ParameterValue> alternatives_of(const Option& option) {
  if (option.kind == Option::Kind::flag) return {std::int64_t{0}, std::int64_t{1}};
  return {option.choices.begin(), option.choices.end()};
}

/// Every combination of the flags and choices, starting with the given parameters.
std::vector<Parameters> variants_of(const Algorithm& algorithm, const Parameters& given) {
  std::vector<Parameters> variants = {given};
  for (const Option& option : algorithm.parameters) {
    // The loop reads a copy, because it appends to `variants`.
    for (const Parameters& earlier : std::vector(variants)) {
      for (const ParameterValue& value : alternatives_of(option)) {
        if (value != given.values().at(option.name))
          variants.emplace_back(earlier).set(option.name, value);
      }
    }
  }
  return variants;
}

bool are_close(const Array& stored, const Array& computed) {
  if (stored.shape() != computed.shape()) return false;
  double squared_errors = 0;
  double squared_values = 0;
  for (std::int64_t i = 0; i < computed.shape().elements(); ++i) {
    const double value = computed.number_at(i);
    squared_errors += (stored.number_at(i) - value) * (stored.number_at(i) - value);
    squared_values += value * value;
  }
  return std::sqrt(squared_errors) <= kCloseRelativeError * std::sqrt(squared_values);
}

bool reproduces_outputs(const Algorithm& algorithm, const Problem& problem,
                        const std::vector<Arrays>& stored, const Backend& backend) try {
  const std::vector<Arrays> computed = backend.run(algorithm, problem).outputs;
  for (std::size_t rank = 0; rank < computed.size(); ++rank) {
    for (const auto& [name, array] : stored[rank]) {
      if (!are_close(array, computed[rank].at(name))) return false;
    }
  }
  return true;
} catch (const InputError&) {
  // These inputs are invalid with this variant of the parameters.
  return false;
}

/// Lists the parameters that differ from `baseline` as `--set` takes them, leaving out lists.
std::string settings_text(const Parameters& parameters, const Parameters& baseline) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : parameters.values()) {
    if (baseline.contains(name) && baseline.values().at(name) == value) continue;
    const auto* text = std::get_if<std::string>(&value);
    if (std::holds_alternative<std::vector<std::int64_t>>(value)) continue;
    settings.push_back(name + "=" + (text != nullptr ? *text : twinrank::to_string(value)));
  }
  return fmt::to_string(fmt::join(settings, " "));
}

}  // namespace

std::vector<std::string> parameter_hints(const Algorithm& algorithm, const AlgorithmRecord& record,
                                         const Problem& problem, const std::vector<Arrays>& stored,
                                         const Backend& backend) {
  const Parameters given = resolve(algorithm.parameters, problem.parameters);
  std::vector<std::string> hints = {"recomputed with " + settings_text(given, /*baseline=*/{})};
  if (record.convention) hints.front() += ", and " + record.convention(problem.inputs.front());
  // The given parameters are tried first. If they come close too, other parameters are not the
  // cause. With no other variant to suggest, nothing is rerun.
  const std::vector<Parameters> variants = variants_of(algorithm, given);
  const auto match = std::ranges::find_if(variants, [&](const Parameters& variant) {
    return variants.size() > 1 &&
           reproduces_outputs(algorithm, {variant, problem.inputs, problem.arithmetic}, stored,
                              backend);
  });
  if (match != variants.end() && *match != given) {
    hints.push_back(
        fmt::format("with {0}, twinrank's outputs come within {1:.0f}% of the stored outputs; if "
                    "your code uses that setting, import the outputs again with `--set {0}`",
                    settings_text(*match, given), 100 * kCloseRelativeError));
  }
  return hints;
}

}  // namespace twinrank::validate
