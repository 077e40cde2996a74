#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

/// A compact way to declare an entry with one input, x, and one output, y, like the functions in
/// Megatron's tensor_parallel/mappings.py.
struct Mapping {
  /// A forward or a backward pass on one rank.
  using Pass = Tensor (*)(const Group& group, const Parameters& parameters, const Tensor& x);

  enum class Input : std::uint8_t {
    any,
    /// x is summed over the ranks, so x must be float32, bfloat16, float16 or an integer.
    summed,
    /// All ranks of a group start with the same x.
    replicated,
  };

  const char* name;
  const char* summary;
  std::vector<Option> parameters;
  /// Throws InputError for a shape that does not fit. The message is appended to
  /// "input 'x' is float32[2, 3], but ".
  Shape (*output_shape)(const Shape& x, int ranks, const Parameters& parameters);
  Pass forward;
  /// Maps grad_y to grad_x. Null if there is no backward pass.
  Pass backward;
  Input input = Input::any;
};

/// Adds what all mappings share: the `dp` parameter, the input checks and the sizes.
Algorithm to_algorithm(const Mapping& mapping);

}  // namespace twinrank::entries
