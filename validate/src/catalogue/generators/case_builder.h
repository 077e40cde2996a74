#pragma once

// What all generators of test problems share. A sweep is the property-based test that calls them.

#include <string>
#include <utility>

#include "twinrank/validate/sweep.h"

namespace twinrank::validate::generators {

/// Builds one problem for a sweep. The constructor chooses the data-parallel size, and the
/// generator then adds parameters and random inputs.
class CaseBuilder {
 public:
  explicit CaseBuilder(Choices& choices);

  /// The number of ranks in one data-parallel replica, which run the algorithm together.
  int group_size() const { return group_size_; }
  int world_size() const { return problem_.world_size(); }
  Problem& problem() { return problem_; }

  void set(const std::string& name, ParameterValue value) {
    problem_.parameters.set(name, std::move(value));
  }
  /// Adds a random input. `scale` is the standard deviation of floats, or the largest integer.
  void add(int rank, const std::string& name, const TensorType& type, double scale = 1);
  /// Adds the input on every rank, with different values on each.
  void add_to_all(const std::string& name, const TensorType& type, double scale = 1);

  /// Chooses whether to make the problem invalid in the named way, so that the algorithm must
  /// refuse it. A sweep simplifies a failing problem by trying earlier values of each choice, and
  /// the fault is the last value, so that it is removed if possible.
  bool injects(const char* fault) const {
    return choices_->below(fault, kCasesPerFault) == kCasesPerFault - 1;
  }

 private:
  /// Faults are rare, so that most cases test values.
  static constexpr std::int64_t kCasesPerFault = 16;

  Choices* choices_;
  int group_size_ = 1;
  Problem problem_;
};

}  // namespace twinrank::validate::generators
