#pragma once

// The general tensor operations that an algorithm's ranks can call. Like a CUDA kernel launch, each
// call checks shapes, queues work on the rank that holds its operands, and returns at once. Only
// `read` waits. A misuse throws Fault. docs/arithmetic.md defines every result to the bit.
//
// A "view" shares its input's memory, and takes no time.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

/// A view of `x` with another shape, which must have the same number of elements.
Tensor reshape(const Tensor& x, const Shape& shape, Site site = Site::current());

/// Elements [begin, begin + length) along an axis. The result is a view if those elements are
/// contiguous, and a copy otherwise.
Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t length,
             Site site = Site::current());

/// Like torch.cat. The parts must have the same dtype, and the same sizes on the other axes.
Tensor concat(const std::vector<Tensor>& parts, int axis, Site site = Site::current());

/// Stacks `count` copies of `x` along a new first axis.
Tensor repeat(const Tensor& x, std::int64_t count, Site site = Site::current());

/// Transposes [a, b, ...] to [b, a, ...]. The result is a view if a or b is 1.
Tensor swap_leading_axes(const Tensor& x, Site site = Site::current());

/// Adds `count` zeros to the end of an axis.
Tensor pad(const Tensor& x, int axis, std::int64_t count, Site site = Site::current());

/// Cuts the first axis into consecutive segments of the given lengths, and concatenates segments
/// order[0], order[1], and so on.
Tensor gather_segments(const Tensor& x, std::span<const std::int64_t> lengths,
                       std::span<const std::int64_t> order, Site site = Site::current());

/// Cuts a vector of integers into segments of the given lengths, and sums each in int64.
Tensor sum_segments(const Tensor& x, std::vector<std::int64_t> lengths,
                    Site site = Site::current());

/// Casts to another floating-point type, rounding to nearest even. Returns `x` itself if `x`
/// already has that type.
Tensor convert(const Tensor& x, DType dtype, Site site = Site::current());

/// The elementwise sum of two floating-point tensors of the same shape, in the type of `a`. There
/// is no broadcasting. Pass `a` with std::move to add in place.
Tensor add(Tensor a, const Tensor& b, Site site = Site::current());

/// Like `add`, but adds `b` only to the rows of `a` that start at `first_row`.
Tensor add_to_rows(Tensor a, std::int64_t first_row, const Tensor& b, Site site = Site::current());

/// Elementwise, with the result in the type of `x`.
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
  /// Optional: computes accumulator + a b. Pass it with std::move to accumulate in place.
  Tensor accumulator;
  /// The result's type. The default is the accumulator's type, or the type of `a` without one.
  std::optional<DType> dtype;
  /// If not empty, this is a grouped GEMM, as MoE experts use: group i is the next group_rows[i]
  /// rows of `a`. `b` and the bias then have a leading axis with an entry per group.
  /// With `transpose_a`, as for the experts' weight gradients, the rows of a 2-D `b` are grouped
  /// like those of `a`, and the result is [groups, m, n].
  std::vector<std::int64_t> group_rows;
};

/// The GEMM [m, k] x [k, n] -> [m, n], accumulated in float32. The operands may have different
/// floating-point types.
Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options = {},
              Site site = Site::current());

/// Sums a matrix over its rows, giving [columns]. With `group_rows`, each group of rows is summed
/// separately, giving [groups, columns].
Tensor sum_rows(const Tensor& x, std::vector<std::int64_t> group_rows = {},
                Site site = Site::current());

/// Waits for `x` and copies it to the host, like `.cpu()` in PyTorch. Use this when a shape depends
/// on data. An estimate of time computes no values, so it gets the result from
/// `Workload::host_read`, by `name`.
Array read(const Tensor& x, std::string name, Site site = Site::current());

}  // namespace twinrank
