#pragma once

// Small, awkward problems for the catalogue. One in several is flawed on purpose, to be refused.

#include <string>

#include "twinrank/validate/sweep.h"

namespace twinrank::validate::draws {

/// A problem in the making: its dp is chosen, and its ranks have no inputs yet.
class Draft {
 public:
  explicit Draft(Choices& choices);

  /// The size of a group.
  int ranks() const { return ranks_; }
  int world_size() const { return problem_.world_size(); }
  Problem& problem() { return problem_; }

  void set(const std::string& name, ParameterValue value) {
    problem_.parameters.set(name, std::move(value));
  }
  void add(int rank, const std::string& name, const TensorType& type, double spread = 1);
  void add_to_all(const std::string& name, const TensorType& type, double spread = 1);
  /// Whether to make this flaw, which is rare.
  bool spoils(const char* flaw) const { return choices_->below(flaw, kRare) == kRare - 1; }

 private:
  static constexpr std::int64_t kRare = 16;

  Choices* choices_;
  int ranks_ = 1;
  Problem problem_;
};

Problem ring_attention_forward(Choices& choices);
Problem ring_attention_backward(Choices& choices);
Problem ulysses_attention(Choices& choices);
Problem moe(Choices& choices);
Problem jagged_all_to_all(Choices& choices);
Problem causal_conv1d(Choices& choices);
Problem all_gather_linear(Choices& choices);

// These draw x alone. `with_grad_y` adds the gradient, in the shape that the reference gives y.

Problem any_tensor(Choices& choices);
Problem reduce_scatter(Choices& choices);
Problem all_to_all(Choices& choices);
Problem split_sequence(Choices& choices);
Problem gather_sequence(Choices& choices);
Problem split_from_second_dim(Choices& choices);
Problem gather_from_second_dim(Choices& choices);
Problem with_grad_y(Problem (*draw)(Choices&), const Reference& reference, Choices& choices);

}  // namespace twinrank::validate::draws
