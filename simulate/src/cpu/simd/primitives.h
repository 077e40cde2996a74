#pragma once

// The inner loops of the CPU kernels, compiled once for each instruction set. No sum crosses vector
// lanes, so every instruction set gives the same bits. Tiling and threading are in kernels/.
//
// A GEMM either emulates tensor cores, or uses the `portable` arithmetic: float32 operations in an
// order that gives the same bits on every CPU and GPU. That order cuts K into *chains* of
// kChainTerms fused multiply-adds, each of which starts from zero and is then added to the total.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "twinrank/core/dtype.h"
#include "twinrank/core/internal/attention_mask.h"
#include "twinrank/core/internal/attention_scores.h"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::simulate {

using internal::ScoreFunction;
using internal::TensorCores;
using internal::TokenRange;

/// The number of floats in the widest vector of any target. Each row of a FloatTile is
/// padded to a multiple of this, and primitives may read and write the padding.
constexpr std::int64_t kMaxLanes = 16;

/// The number of columns of B that `tensor_core_gemm` handles at a time.
constexpr std::int64_t kStripColumns = 64;

/// A view of a row-major float32 tile. Strides count elements.
struct FloatTile {
  float* data = nullptr;
  std::int64_t stride = 0;

  float* row(std::int64_t index) const { return data + (index * stride); }
  /// The view whose top-left element is this view's (first_row, first_column).
  FloatTile from(std::int64_t first_row, std::int64_t first_column = 0) const {
    return {row(first_row) + first_column, stride};
  }
};

/// A view of a row-major matrix inside a tensor of float32, bfloat16, float16 or FP8. Its rows have
/// no padding.
struct StoredTile {
  DType dtype = DType::float32;
  std::byte* data = nullptr;
  std::int64_t stride = 0;

  /// The view whose top-left element is this view's (first_row, first_column).
  StoredTile from(std::int64_t first_row, std::int64_t first_column = 0) const {
    return {dtype, data + (((first_row * stride) + first_column) * element_bytes(dtype)), stride};
  }
};

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// The part of an attention mask that covers one tile: a range of the tile's columns for each of
/// its rows. Neither end of the range falls from one row to the next. An empty RowMask hides
/// nothing.
struct RowMask {
  explicit operator bool() const { return ranges != nullptr; }
  /// The row's columns, counted from the tile's first.
  TokenRange operator[](std::int64_t row) const {
    const TokenRange tokens = ranges[row].within(columns);
    return {tokens.first - columns.first, tokens.end - columns.first};
  }

  /// Both count tokens from the start of the tensor.
  const TokenRange* ranges = nullptr;
  TokenRange columns;
};

/// One cache-sized GEMM, C = start + A B, with A [rows, K], B [K, columns] and C [rows, columns].
struct BlockGemm {
  /// What the accumulators start from: zero, C, or each row of C times its entry in `row_scales`.
  enum class Start : std::uint8_t { zero, c, scaled_c };

  FloatTile a;
  /// Whether A is stored as [K, rows]. A needs no padding in either layout.
  bool transpose_a = false;
  FloatTile b;
  FloatTile c;
  /// The rows and columns of C.
  Extent extent;
  std::int64_t k = 0;
  Start start = Start::zero;
  /// For `scaled_c`. The `portable` arithmetic fuses this scaling with adding the first chain.
  const float* row_scales = nullptr;
  /// The range of k that each row sums over. A row with an empty range keeps its C. On tensor cores
  /// that holds only if the row's scale is 1.
  RowMask mask;
  /// For tensor cores: the index of k = 0 within its MMA instruction.
  std::int64_t k_offset_in_mma = 0;
  /// For tensor cores: whether A is a float32 intermediate that must first be rounded to the
  /// operands' type, as attention's probabilities are.
  bool rounds_a = false;
  /// Memory that the next GEMM will read, to prefetch during this one.
  std::span<const float> upcoming;
};

/// One step of the online softmax: updates a tile of queries with one block of keys.
struct SoftmaxStep {
  /// [keys, queries]: dot products on entry, and unnormalised probabilities on return.
  FloatTile scores;
  Extent extent;
  ScoreFunction score_function;
  /// The keys that each query sees. The other keys get a probability of 0.
  RowMask visible;
  /// The keys that each query sums over. A query with none keeps its state, and its rescale is 1.
  RowMask summed;
  /// Padded rows with an entry per query. `max` and `sum` are updated. `rescale` receives
  /// exp(old max - new max), by which the caller must scale the output accumulated so far.
  float* max = nullptr;
  float* sum = nullptr;
  float* rescale = nullptr;
  /// Whether to sum the probabilities in kRowSumChains partial sums, as the tensor-core kernels do.
  bool interleaves_sum = false;
  /// The first key's index in its tensor, which decides each key's partial sum.
  std::int64_t first_key = 0;
};

/// The elementwise part of attention's backward pass, for one tile of query-key pairs.
struct SoftmaxGradient {
  /// [queries, keys]: q.k on entry, and probabilities on return.
  FloatTile scores;
  /// [queries, keys]: dout.v on entry, and the gradient of q.k on return.
  FloatTile grad_scores;
  Extent extent;
  ScoreFunction score_function;
  /// The keys that each query sees. Both results are 0 for the other keys.
  RowMask visible;
  /// Both have an entry per query: the forward pass's log-sum-exp, and the dot product of dout and
  /// the output.
  const float* softmax_lse = nullptr;
  const float* delta = nullptr;
};

/// The inputs for one token of a depthwise convolution. A tap is one of the input tokens that the
/// filter reads. The float32 weights and bias are padded.
struct ConvRow {
  DType dtype = DType::float32;
  /// The input rows, in `dtype` and in the order of summation, and a row of weights for each tap.
  std::span<const std::byte* const> taps;
  const float* const* weights = nullptr;
  std::int64_t channels = 0;
  /// Optional.
  const float* bias = nullptr;
  bool silu = false;
  /// Rows in `dtype` that the next token will read or write, to prefetch during this token.
  std::span<const std::byte* const> upcoming;
};

struct ConvRowGradient {
  /// Has the taps' type.
  const std::byte* grad_y = nullptr;
  /// Receives the gradient of the pre-activation values.
  float* grad_sums = nullptr;
  /// Optional accumulators: a row for the gradient of each tap's weight, then a row for the bias's.
  FloatTile weight_grads;
};

/// The inner loops for one instruction set.
struct Primitives {
  std::string_view name;
  /// The number of columns at which `portable_gemm` is fastest, a multiple of kMaxLanes.
  std::int64_t panel_columns;

  /// Converts a tile to float32, exactly.
  void (*widen)(StoredTile from, FloatTile to, Extent extent);
  /// Converts to float32 and transposes. `extent` gives the rows and columns of `from`.
  void (*widen_transposed)(StoredTile from, FloatTile to, Extent extent);
  /// Rounds a tile to the type of `to`, and replaces any NaN with the canonical NaN.
  void (*narrow)(FloatTile from, StoredTile to, Extent extent);

  void (*portable_gemm)(const BlockGemm& gemm);
  void (*tensor_core_gemm)(const BlockGemm& gemm, const TensorCores& tensor_cores);
  /// The same for FP8 operands, with at most kStripColumns columns and no mask or transpose.
  void (*float8_gemm)(const BlockGemm& gemm, const TensorCores& tensor_cores);
  void (*softmax_step)(const SoftmaxStep& step);
  void (*softmax_gradient)(const SoftmaxGradient& gradient);

  /// The taps must have the type of `y`, or float32.
  void (*convolve_row)(const ConvRow& row, StoredTile y);
  void (*convolve_row_backward)(const ConvRow& row, const ConvRowGradient& gradient);

  // Elementwise functions on rows of any length, which need no padding. Each one overwrites its
  // first argument with the result.

  void (*add)(std::span<float> x, const float* y);
  /// x + factor * y, with one rounding.
  void (*add_scaled)(std::span<float> x, const float* y, float factor);
  void (*scale)(std::span<float> x, float factor);
  /// x * (factor * factors)
  void (*scale_by_both)(std::span<float> x, float factor, const float* factors);
  /// x + (factor * factors) * y, with a fused multiply-add.
  void (*add_scaled_by_both)(std::span<float> x, const float* y, float factor,
                             const float* factors);
  void (*divide)(std::span<float> x, float divisor);
  /// exp(x - shift)
  void (*exp_shifted)(std::span<float> x, float shift);
  void (*sigmoid)(std::span<float> x);
  void (*swiglu)(std::span<float> gate, const float* up);
  /// Overwrites `gate` and `up` with their gradients.
  void (*swiglu_backward)(std::span<float> gate, float* up, const float* grad_out);

  /// The largest magnitude, which ignores NaNs.
  float (*amax)(std::span<const float> x);
  /// The dot product in the `portable` arithmetic's order.
  float (*dot)(std::span<const float> x, const float* y);
};

/// The tables that this CPU can run, fastest first. The last is always the scalar table.
std::span<const Primitives* const> supported_primitives();

}  // namespace twinrank::simulate
