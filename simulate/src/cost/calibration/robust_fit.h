#pragma once

// A small nonlinear least-squares solver that tolerates outliers.

#include <functional>
#include <vector>

namespace twinrank::simulate {

struct FitProblem {
  std::size_t parameter_count = 0;
  /// log(predicted / measured) for each measurement, given the parameters' values.
  std::function<std::vector<double>(const std::vector<double>& values)> errors;
  /// The derivatives of the errors, indexed as [parameter][measurement].
  std::function<std::vector<std::vector<double>>(const std::vector<double>& values)> jacobian;
};

/// Returns the most probable values of the parameters, each of which has a standard normal prior.
/// Errors are scored with the Cauchy loss, so an outlier has almost no influence.
std::vector<double> fit_robustly(const FitProblem& problem);

}  // namespace twinrank::simulate
