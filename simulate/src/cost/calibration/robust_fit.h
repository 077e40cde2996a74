#pragma once

#include <functional>
#include <vector>

namespace twinrank::simulate {

/// The errors of a model, as logarithms of ratios, for the values of its parameters.
struct FitProblem {
  std::size_t parameters = 0;
  std::function<std::vector<double>(const std::vector<double>& values)> errors;
  /// [parameter][error]
  std::function<std::vector<std::vector<double>>(const std::vector<double>& values)> slopes;
};

/// The values that best explain the data, where each is expected to be 0, give or take 1. Errors
/// count by Cauchy's loss, so that an outlier has almost no pull.
std::vector<double> fit_robustly(const FitProblem& problem);

}  // namespace twinrank::simulate
