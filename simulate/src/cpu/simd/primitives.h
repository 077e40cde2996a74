#pragma once

// The inner loops of the kernels, compiled once for each instruction set. Lanes never interact, so
// every set gives the same bits. Tiling and threading are ordinary code, in kernels/.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "twinrank/core/dtype.h"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::simulate {

using internal::TensorCores;

/// The widest vector of any target. Rows of a `Floats` tile are padded to a multiple of it, and
/// the padding may be read and written.
constexpr std::int64_t kMaxLanes = 16;

/// The width at which `multiply_on_cores` is fastest.
constexpr std::int64_t kStripColumns = 64;

/// Row-major float32 values. Strides count elements.
struct Floats {
  float* data = nullptr;
  std::int64_t stride = 0;

  float* row(std::int64_t index) const { return data + (index * stride); }
  Floats from(std::int64_t first_row, std::int64_t first_column = 0) const {
    return {row(first_row) + first_column, stride};
  }
};

/// Row-major values in any floating storage type, with no padding.
struct Stored {
  DType dtype = DType::float32;
  std::byte* data = nullptr;
  std::int64_t stride = 0;

  Stored from(std::int64_t first_row, std::int64_t first_column = 0) const {
    return {dtype, data + (((first_row * stride) + first_column) * element_bytes(dtype)), stride};
  }
};

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// c = start + a b, where each element is a dot product.
struct BlockProduct {
  enum class Start : std::uint8_t { zero, c, scaled_c };
  /// Which terms of row r take part. The others are skipped, or on tensor cores have a factor of 0
  /// if their instruction has any that take part.
  enum class Terms : std::uint8_t { all, up_to_diagonal, from_diagonal };

  Floats a;
  /// Whether `a` is stored [terms, rows]. It needs no padding.
  bool transpose_a = false;
  Floats b;
  Floats c;
  Extent extent;
  std::int64_t terms = 0;
  Start start = Start::zero;
  /// For `scaled_c`: a factor for each row. `portable` fuses it with adding the first chain.
  const float* row_scales = nullptr;
  Terms taken = Terms::all;
  /// Row r meets the diagonal at term r + diagonal.
  std::int64_t diagonal = 0;
  /// For tensor cores: term 0's place in its instruction, and whether `a` has yet to be rounded.
  std::int64_t first_term_place = 0;
  bool rounds_a = false;
  /// What the next product will read, which is fetched into the cache meanwhile.
  std::span<const float> upcoming;
};

/// Advances the running softmax of some queries by a block of keys.
struct SoftmaxStep {
  /// [keys, queries]: dot products on entry, and unnormalised probabilities on return.
  Floats scores;
  Extent extent;
  float scale = 1;
  /// Query q sees keys up to q + diagonal.
  std::int64_t diagonal = 0;
  /// For each query, and padded. `rescale` gets the factor for what has been summed so far.
  float* max = nullptr;
  float* sum = nullptr;
  float* rescale = nullptr;
  /// Whether a row is summed as beside tensor cores, and not in one chain.
  bool interleaves_sum = false;
};

struct SoftmaxGradient {
  /// [queries, keys]: q.k on entry, and probabilities on return.
  Floats scores;
  /// [queries, keys]: dout.v on entry, and the gradient of q.k on return.
  Floats grad_scores;
  Extent extent;
  float scale = 1;
  /// For each query.
  const float* softmax_lse = nullptr;
  const float* delta = nullptr;
};

/// One token of a convolution of each channel. Its float32 rows are padded.
struct ConvRow {
  DType dtype = DType::float32;
  /// Rows in that type, in the order of their chain, and a row of weights for each.
  std::span<const std::byte* const> taps;
  const float* const* weights = nullptr;
  std::int64_t channels = 0;
  /// Optional.
  const float* bias = nullptr;
  bool silu = false;
  /// Rows in the taps' type to fetch into the cache meanwhile: those that the next token will
  /// read or write.
  std::span<const std::byte* const> upcoming;
};

struct ConvRowGradient {
  /// In the taps' type.
  const std::byte* grad_y = nullptr;
  /// Gets the gradient from before the activation.
  float* grad_sums = nullptr;
  /// Optional: a row for each tap's weight and then one for the bias, each extended by a term.
  Floats chains;
};

struct Primitives {
  std::string_view name;
  /// The width at which `multiply` is fastest, a multiple of kMaxLanes.
  std::int64_t panel_columns;

  void (*widen)(Stored from, Floats to, Extent extent);
  /// `extent` is that of `from`.
  void (*widen_transposed)(Stored from, Floats to, Extent extent);
  /// Rounds, and gives NaN its one bit pattern.
  void (*narrow)(Floats from, Stored to, Extent extent);

  void (*multiply)(const BlockProduct& product);
  void (*multiply_on_cores)(const BlockProduct& product, const TensorCores& cores);
  void (*softmax_step)(const SoftmaxStep& step);
  void (*softmax_gradient)(const SoftmaxGradient& gradient);

  /// `y` has the taps' type, unless that is float32.
  void (*convolve_row)(const ConvRow& row, Stored y);
  void (*convolve_row_backward)(const ConvRow& row, const ConvRowGradient& gradient);

  // Rows of any length, with no padding. Each replaces its first argument.

  void (*add)(std::span<float> x, const float* y);
  /// x + factor y, fused.
  void (*add_scaled)(std::span<float> x, const float* y, float factor);
  void (*scale)(std::span<float> x, float factor);
  void (*divide)(std::span<float> x, float divisor);
  /// exp(x - shift)
  void (*exp_shifted)(std::span<float> x, float shift);
  void (*swiglu)(std::span<float> gate, const float* up);
  /// Replaces `up` too.
  void (*swiglu_backward)(std::span<float> gate, float* up, const float* grad_out);

  float (*dot)(std::span<const float> x, const float* y);
};

/// Those that this machine can run, fastest first.
std::span<const Primitives* const> supported_primitives();

}  // namespace twinrank::simulate
