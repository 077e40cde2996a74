#include "judge.h"

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

/// Of an output's largest magnitude. In 16 bits a few stored intermediates dominate, and 8 rounding
/// steps cover them. In float32 it is sums of hundreds of terms, which get 256 steps.
double relative_tolerance(DType dtype) {
  if (dtype == DType::bfloat16) return 8 * 0x1p-8;
  return dtype == DType::float16 ? 8 * 0x1p-11 : 256 * 0x1p-24;
}

/// The coarsest input sets it, since even a float32 output then rests on rounded intermediates.
double input_tolerance(const Problem& problem) {
  double tolerance = 0;
  for (const Arrays& inputs : problem.inputs) {
    for (const auto& [name, array] : inputs) {
      tolerance = std::max(tolerance, relative_tolerance(array.dtype()));
    }
  }
  return tolerance;
}

Named<double> largest_magnitudes(const Answer& answer, double least) {
  Named<double> largest;
  for (const Named<Expected>& rank : answer) {
    for (const auto& [name, expected] : rank) {
      double& magnitude = largest.try_emplace(name, least).first->second;
      for (const double value : expected.values) {
        if (std::isfinite(value)) magnitude = std::max(magnitude, std::abs(value));
      }
    }
  }
  return largest;
}

std::optional<std::string> judge_tensor(const Array& got, const Expected& expected,
                                        double least_allowed) {
  constexpr double kDeviations = 6;
  if (got.type() != expected.type) {
    return fmt::format("is {}, but should be {}", got.type(), expected.type);
  }
  if (std::ssize(expected.values) != got.shape().elements()) {
    return fmt::format("has {} elements, but the reference gives {}", got.shape().elements(),
                       expected.values.size());
  }
  for (std::int64_t i = 0; i < std::ssize(expected.values); ++i) {
    const double ours = got.number_at(i);
    const double wanted = expected.values[i];
    const double variance = i < std::ssize(expected.variances) ? expected.variances[i] : 0;
    const double allowed = std::max(least_allowed, kDeviations * std::sqrt(variance));
    // Written so that a NaN passes only where one is wanted.
    if (ours == wanted || std::abs(ours - wanted) <= allowed ||
        (std::isnan(ours) && std::isnan(wanted)))
      continue;
    return fmt::format("has {:.9g} at element {} of {}, but should have {:.9g}, to within {:.2g}",
                       ours, i, got.type(), wanted, allowed);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> judge(const Problem& problem, const std::vector<Arrays>& outputs,
                                 const Answer& answer, double least_magnitude) {
  if (answer.size() != outputs.size()) {
    return fmt::format("there are {} ranks, but the reference answers for {}", outputs.size(),
                       answer.size());
  }
  const Named<double> magnitudes = largest_magnitudes(answer, least_magnitude);
  const double from_inputs = input_tolerance(problem);
  for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
    for (const auto& [name, expected] : answer[rank]) {
      const double tolerance =
          expected.may_round ? std::max(from_inputs, relative_tolerance(expected.type.dtype)) : 0;
      const std::optional<std::string> flaw =
          outputs[rank].contains(name)
              ? judge_tensor(outputs[rank].at(name), expected, tolerance * magnitudes.at(name))
              : "is missing";
      if (flaw) return fmt::format("rank {}: output '{}' {}", rank, name, *flaw);
    }
    for (const auto& [name, array] : outputs[rank]) {
      if (!answer[rank].contains(name)) {
        return fmt::format("rank {}: output '{}' is not one that the reference gives", rank, name);
      }
    }
  }
  return std::nullopt;
}

}  // namespace twinrank::validate
