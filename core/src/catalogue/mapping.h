#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// An entry that takes one tensor, x, and gives one, y.
struct Mapping {
  using Pass = Tensor (*)(const Group& group, const Parameters& parameters, const Tensor& x);

  enum class Input : std::uint8_t {
    any,
    /// It is summed, so it cannot have every type.
    summed,
    /// A group's ranks start with one and the same x.
    replicated,
  };

  const char* name;
  const char* summary;
  std::vector<Option> parameters;
  /// Throws InputError, worded to follow the input's name, for a shape that does not fit.
  Shape (*output_shape)(const Shape& x, int ranks, const Parameters& parameters);
  Pass forward;
  /// Takes grad_y. Null where there is no backward pass.
  Pass backward;
  Input input = Input::any;
};

/// Adds what all such entries share: `dp`, the checks and the sizes.
Algorithm to_algorithm(const Mapping& mapping);

}  // namespace twinrank::entries
