#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank::simulate {

/// The backward steps of a chain of forward ones. Each holds what it will need, and that is all of
/// the model of activations' memory.
class Tape {
 public:
  /// From the gradient of a forward step's result to that of its input.
  using Step = std::function<Tensor(const Tensor& grad)>;

  void push(Step step) { steps_.push_back(std::move(step)); }

  Tensor backward(Tensor grad) {
    for (; !steps_.empty(); steps_.pop_back()) grad = steps_.back()(grad);
    return grad;
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace twinrank::simulate
