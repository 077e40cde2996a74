// Levenberg and Marquardt's method, with the errors weighted afresh at each step.

#include "cost/calibration/robust_fit.h"

#include <Eigen/Cholesky>
#include <cmath>

namespace twinrank::simulate {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

/// About how far runs on like hardware differ.
constexpr double kNoise = 0.07;
constexpr int kStepsAScale = 15;
constexpr int kTriesAStep = 12;

VectorXd as_vector(const std::vector<double>& values) {
  return VectorXd::Map(values.data(), std::ssize(values));
}

class Search {
 public:
  explicit Search(const FitProblem& problem) : problem_(problem), values_(problem.parameters) {}

  const std::vector<double>& values() const { return values_; }

  /// Errors beyond `scale` lose their pull. Returns whether it found better values.
  bool step(double scale) {
    const VectorXd errors = as_vector(problem_.errors(values_));
    const VectorXd weights = (1 + (errors.array() / scale).square()).inverse() / (kNoise * kNoise);
    const std::vector<std::vector<double>> slopes = problem_.slopes(values_);
    MatrixXd jacobian(errors.size(), std::ssize(slopes));
    for (Eigen::Index column = 0; column < jacobian.cols(); ++column)
      jacobian.col(column) = as_vector(slopes[column]);
    const MatrixXd curvature = jacobian.transpose() * weights.asDiagonal() * jacobian;
    const VectorXd gradient =
        (jacobian.transpose() * weights.cwiseProduct(errors)) + as_vector(values_);
    const double present_cost = cost(values_, scale);
    for (int tries = 0; tries < kTriesAStep; ++tries) {
      MatrixXd damped = curvature;
      damped.diagonal().array() += 1 + damping_;
      const VectorXd moved = as_vector(values_) - damped.llt().solve(gradient);
      const std::vector<double> trial(moved.begin(), moved.end());
      if (cost(trial, scale) < present_cost) {
        values_ = trial;
        damping_ /= 3;
        return true;
      }
      damping_ = (damping_ * 4) + 0.1;
    }
    damping_ = 1;
    return false;
  }

 private:
  double cost(const std::vector<double>& values, double scale) const {
    const VectorXd errors = as_vector(problem_.errors(values));
    return ((errors.array() / scale).square().log1p().sum() * std::pow(scale / kNoise, 2)) +
           as_vector(values).squaredNorm();
  }

  const FitProblem& problem_;
  std::vector<double> values_;
  double damping_ = 1;
};

}  // namespace

// A wide scale comes first, or else a start that is far off would take all its errors for outliers.
std::vector<double> fit_robustly(const FitProblem& problem) {
  Search search(problem);
  for (const double scale : {16 * kNoise, 4 * kNoise, kNoise}) {
    for (int steps = 0; steps < kStepsAScale && search.step(scale);) ++steps;
  }
  return search.values();
}

}  // namespace twinrank::simulate
