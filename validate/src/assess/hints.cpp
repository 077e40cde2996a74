#include "assess/hints.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

/// Above what 16 bits give, and far below what another mask or layout does.
constexpr double kNearError = 0.03;

std::vector<ParameterValue> values_of(const Option& option) {
  if (option.kind == Option::Kind::flag) return {std::int64_t{0}, std::int64_t{1}};
  return {option.choices.begin(), option.choices.end()};
}

/// Every combination of the flags and choices.
std::vector<Parameters> variants_of(const Algorithm& algorithm, const Parameters& given) {
  std::vector<Parameters> variants = {given};
  for (const Option& option : algorithm.parameters) {
    for (const Parameters& earlier : std::vector(variants)) {
      for (const ParameterValue& value : values_of(option)) {
        if (value != given.values().at(option.name))
          variants.emplace_back(earlier).set(option.name, value);
      }
    }
  }
  return variants;
}

bool are_near(const Array& stored, const Array& ours) {
  if (stored.shape() != ours.shape()) return false;
  double errors = 0;
  double values = 0;
  for (std::int64_t i = 0; i < ours.shape().elements(); ++i) {
    const double value = ours.number_at(i);
    errors += (stored.number_at(i) - value) * (stored.number_at(i) - value);
    values += value * value;
  }
  return std::sqrt(errors) <= kNearError * std::sqrt(values);
}

bool comes_near(const Algorithm& algorithm, const Problem& problem,
                const std::vector<Arrays>& stored, const Backend& backend) try {
  const std::vector<Arrays> ours = backend.run(algorithm, problem).outputs;
  for (std::size_t rank = 0; rank < ours.size(); ++rank) {
    for (const auto& [name, array] : stored[rank]) {
      if (!are_near(array, ours[rank].at(name))) return false;
    }
  }
  return true;
} catch (const InputError&) {
  return false;
}

std::string settings_text(const Parameters& parameters, const Parameters& usual) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : parameters.values()) {
    if (usual.contains(name) && usual.values().at(name) == value) continue;
    const auto* text = std::get_if<std::string>(&value);
    if (std::holds_alternative<std::vector<std::int64_t>>(value)) continue;
    settings.push_back(name + "=" + (text != nullptr ? *text : twinrank::to_string(value)));
  }
  return fmt::to_string(fmt::join(settings, " "));
}

/// Where common code differs from the catalogue.
std::string convention_of(const Algorithm& algorithm, const Arrays& inputs) {
  if (inputs.contains("q")) {
    return fmt::format(", and q {} as [batch, tokens, heads, head_dim]", inputs.at("q").shape());
  }
  return algorithm.name == "moe" ? ", and weights that are not renormalised after the top-k" : "";
}

}  // namespace

std::vector<std::string> hints_for(const Algorithm& algorithm, const Problem& problem,
                                   const std::vector<Arrays>& stored, const Backend& backend) {
  const Parameters given = resolve(algorithm.parameters, problem.parameters);
  std::vector<std::string> hints = {"recomputed with " + settings_text(given, {}) +
                                    convention_of(algorithm, problem.inputs.front())};
  const std::vector<Parameters> variants = variants_of(algorithm, given);
  const auto near = std::ranges::find_if(variants, [&](const Parameters& variant) {
    return variants.size() > 1 &&
           comes_near(algorithm, {variant, problem.inputs, problem.arithmetic}, stored, backend);
  });
  if (near != variants.end() && *near != given) {
    hints.push_back(fmt::format(
        "with {0}, twinrank's outputs come within {1:.0f}% of these; if that is what the code "
        "does, import it again with `--set {0}`",
        settings_text(*near, given), 100 * kNearError));
  }
  return hints;
}

}  // namespace twinrank::validate
