// Levenberg-Marquardt with iteratively reweighted least squares. For errors e and parameters x, the
// cost is
//
//   (scale / noise)^2 * sum(log(1 + (e / scale)^2)) + sum(x^2)
//
// The first term is the Cauchy loss, which is (e / noise)^2 for errors well under `scale`, and
// grows only logarithmically for larger ones. The second term is the prior.

#include "cost/calibration/robust_fit.h"

#include <Eigen/Cholesky>
#include <cmath>

namespace twinrank::simulate {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

/// Roughly how much the same benchmark varies between sites with the same hardware: 7%.
constexpr double kNoise = 0.07;
/// These two bound the time that a fit takes. A search that stops improving ends sooner.
constexpr int kMostStepsPerScale = 15;
constexpr int kMostTriesPerStep = 12;

VectorXd as_vector(const std::vector<double>& values) {
  return VectorXd::Map(values.data(), std::ssize(values));
}

class LevenbergMarquardt {
 public:
  explicit LevenbergMarquardt(const FitProblem& problem)
      : problem_(problem), values_(problem.parameter_count) {}

  const std::vector<double>& values() const { return values_; }

  /// Takes one step, and returns whether the cost fell.
  bool step(double scale) {
    const VectorXd errors = as_vector(problem_.errors(values_));
    // With these weights, least squares has the same gradient here as the Cauchy loss.
    const VectorXd weights = (1 + (errors.array() / scale).square()).inverse() / (kNoise * kNoise);
    const std::vector<std::vector<double>> columns = problem_.jacobian(values_);
    MatrixXd jacobian(errors.size(), std::ssize(columns));
    for (Eigen::Index column = 0; column < jacobian.cols(); ++column)
      jacobian.col(column) = as_vector(columns[column]);
    const MatrixXd curvature = jacobian.transpose() * weights.asDiagonal() * jacobian;
    const VectorXd gradient =
        (jacobian.transpose() * weights.cwiseProduct(errors)) + as_vector(values_);
    const double present_cost = cost(values_, scale);
    for (int tries = 0; tries < kMostTriesPerStep; ++tries) {
      MatrixXd damped = curvature;
      // The 1 is the prior's curvature. More damping gives a shorter step, closer to the gradient.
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
  /// Falls after a step that lowers the cost, and rises after a trial that does not.
  double damping_ = 1;
};

}  // namespace

std::vector<double> fit_robustly(const FitProblem& problem) {
  LevenbergMarquardt search(problem);
  // The scale narrows in stages. Otherwise a distant start would make every timing an outlier.
  for (const double scale : {16 * kNoise, 4 * kNoise, kNoise}) {
    for (int steps = 0; steps < kMostStepsPerScale; ++steps) {
      if (!search.step(scale)) break;
    }
  }
  return search.values();
}

}  // namespace twinrank::simulate
