#pragma once

// The general operations of a description. Each call checks its shapes, queues work on the rank
// that holds its operands, and returns at once; only `read` waits. A misuse throws Fault.
// docs/arithmetic.md defines every result to the bit.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// Free: the result shares the memory of `x`.
Tensor reshape(const Tensor& x, const Shape& shape, Site site = Site::current());

/// Elements [begin, begin + length) along an axis. Free where they are contiguous.
Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t length,
             Site site = Site::current());

Tensor concat(const std::vector<Tensor>& parts, int axis, Site site = Site::current());

/// [a, b, ...] becomes [b, a, ...]. Free where either size is 1.
Tensor swap_leading_axes(const Tensor& x, Site site = Site::current());

/// Adds `count` zeros to the end of an axis.
Tensor pad(const Tensor& x, int axis, std::int64_t count, Site site = Site::current());

/// Cuts the first axis into segments of the given lengths, and joins those that `order` names.
Tensor gather_segments(const Tensor& x, std::span<const std::int64_t> lengths,
                       std::span<const std::int64_t> order, Site site = Site::current());

/// Cuts a vector of integers into segments of the given lengths, and sums each in int64.
Tensor sum_segments(const Tensor& x, std::vector<std::int64_t> lengths,
                    Site site = Site::current());

/// Rounds to another floating type. Free where `x` has that type.
Tensor convert(const Tensor& x, DType dtype, Site site = Site::current());

/// The elementwise sum of tensors of one shape, in the type of `a`, whose memory is reused if it
/// is moved in.
Tensor add(Tensor a, const Tensor& b, Site site = Site::current());

/// Like `add`, where `b` covers only the rows of `a` from `first_row` on.
Tensor add_to_rows(Tensor a, std::int64_t first_row, const Tensor& b, Site site = Site::current());

Tensor multiply(const Tensor& x, float factor, Site site = Site::current());
Tensor divide(const Tensor& x, float divisor, Site site = Site::current());

/// silu(gate) * up
Tensor swiglu(const Tensor& gate, const Tensor& up, Site site = Site::current());

struct SwigluGradients {
  Tensor gate;
  Tensor up;
};

SwigluGradients swiglu_backward(const Tensor& grad_out, const Tensor& gate, const Tensor& up,
                                Site site = Site::current());

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  /// Added to every row of the result.
  Tensor bias;
  /// Where the sum starts. Move it in to have its memory reused.
  Tensor accumulator;
  /// The result's type. The default is the accumulator's, or else that of `a`.
  std::optional<DType> dtype;
  /// Makes it a grouped product, as experts use: the rows of `a` are cut into groups of these
  /// lengths. Each group has its own matrix in `b` and its own bias, along a leading axis.
  /// With `transpose_a`, `b` is cut alike, and it is the result that has the leading axis.
  std::vector<std::int64_t> group_rows;
};

/// [m, k] x [k, n], for any mixture of floating types.
Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options = {},
              Site site = Site::current());

/// Sums the rows of a matrix to [columns], or each group of them to [groups, columns].
Tensor sum_rows(const Tensor& x, std::vector<std::int64_t> group_rows = {},
                Site site = Site::current());

/// Waits for `x` and brings it to the host, which is how sizes come to depend on data.
/// A run without values asks its workload for the array of that name.
Array read(const Tensor& x, std::string name, Site site = Site::current());

}  // namespace twinrank
