#pragma once

// The host's interface to the GPU kernels. Each function launches its kernels on the context's
// stream and returns without waiting. docs/arithmetic.md defines every result, bit for bit.
//
// Functions named `*_on_tensor_cores` take operands of one 16-bit type and sum as this GPU's tensor
// cores do. The others follow the `portable` arithmetic: IEEE float32 operations in a fixed order,
// which gives the same bits on a CPU and on any GPU. Pointers are device pointers, and may be null
// for a tensor with no elements. nvcc sees no other part of the back end, so this header avoids
// heavy includes.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "twinrank/core/dtype.h"
#include "twinrank/core/internal/attention_mask.h"
#include "twinrank/core/internal/attention_scores.h"
#include "twinrank/core/internal/float8.h"
#include "twinrank/core/internal/routing_steps.h"

namespace twinrank::cuda::kernels {

/// Counts and offsets have 64 bits throughout.
using Index = std::int64_t;

/// The stream for one operation's kernels, and their temporary device memory, which stays valid
/// until the kernels have run.
class LaunchContext {
 public:
  virtual ~LaunchContext() = default;

  virtual cudaStream_t stream() const = 0;
  virtual void* scratch_bytes(Index size_bytes) = 0;
  /// Copies host bytes into scratch memory, and returns the device address.
  virtual void* upload_bytes(std::span<const std::byte> bytes) = 0;
  /// Throws ResourceError unless the status is cudaSuccess.
  virtual void check(cudaError_t status) const = 0;

  template <typename T>
  T* scratch(Index count) {
    return static_cast<T*>(scratch_bytes(count * static_cast<Index>(sizeof(T))));
  }
  template <typename T>
  const T* upload(const std::vector<T>& values) {
    return static_cast<const T*>(upload_bytes(std::as_bytes(std::span(values))));
  }
};

/// A device pointer whose element type is known only at run time. `data` is null for an optional
/// operand that was not given.
struct TypedPointer {
  void* data = nullptr;
  DType dtype = DType::float32;
};

struct MatrixShape {
  Index rows = 0;
  Index columns = 0;
};

// movement.cu

/// Sets every element to the low bytes of `bits`.
void fill(LaunchContext& context, TypedPointer out, Index elements, std::uint64_t bits);

/// A 2D copy, as in cudaMemcpy2D: `runs` rows of `run_bytes`, with one pitch for the source and
/// another for the destination.
struct StridedCopy {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  Index run_bytes = 0;
  Index runs = 1;
  Index from_pitch_bytes = 0;
  Index to_pitch_bytes = 0;
};

/// Performs all the copies in one launch.
void copy(LaunchContext& context, const std::vector<StridedCopy>& copies);

/// The MoE's token permutation: rows[positions[t, j]] = tokens[t], unless that position is kNoRow.
/// `choices` is the shape of `positions`, [tokens, top_k].
void dispatch(LaunchContext& context, const void* tokens, const Index* positions,
              MatrixShape choices, Index row_count, Index row_bytes, void* rows);

// elementwise.cu. These kernels can work in place: an output may alias an input.

void convert(LaunchContext& context, Index count, TypedPointer x, TypedPointer out);
/// out = x * operand, or x / operand if `divides`.
void scale(LaunchContext& context, Index count, TypedPointer x, float operand, bool divides,
           TypedPointer out);
void add(LaunchContext& context, Index count, TypedPointer a, TypedPointer b, TypedPointer out);
/// out = silu(gate) * up.
void swiglu(LaunchContext& context, Index count, TypedPointer gate, TypedPointer up,
            TypedPointer out);
void swiglu_backward(LaunchContext& context, Index count, TypedPointer grad_out, TypedPointer gate,
                     TypedPointer up, TypedPointer grad_gate, TypedPointer grad_up);

enum class ReduceOp : std::uint8_t { sum, mean, max, min, product };

/// Combines the rows of `inputs`, one row for each rank, into one row of the same type. Rows are
/// taken in ascending order. The elements are float32, bfloat16, float16, int32 or int64.
void reduce(LaunchContext& context, MatrixShape shape, TypedPointer inputs, ReduceOp reduce_op,
            void* out);

// quantize.cu

/// FP8 values [matrices, rows, columns], and their float32 scales.
struct ScaledTensor {
  TypedPointer values;
  Index matrices = 0, rows = 0, columns = 0;
  internal::ScaleLayout layout;
  float* scales = nullptr;
  Index scale_count = 0;
};

struct QuantizeSettings {
  /// Whether `x` is [matrices, columns, rows].
  bool transpose = false;
  /// If false, the scales are an input.
  bool computes_scales = true;
  bool power_of_two_scales = false;
};

void quantize(LaunchContext& context, TypedPointer x, QuantizeSettings settings,
              const ScaledTensor& out);
void dequantize(LaunchContext& context, const ScaledTensor& x, TypedPointer out);
/// Converts FP8 values to float16, which is exact, in scratch memory.
TypedPointer widen_to_float16(LaunchContext& context, const ScaledTensor& x);

// gemm.cu, here and in tensor_cores/ and wgmma/, and wgmma/scaled_gemm.cu

/// One problem of a grouped GEMM: out[m, n] = A[m, k] B[k, n], on dense row-major matrices. Each
/// `*_start` is the offset of the problem's matrix in that operand, in elements.
struct GemmProblem {
  Index m = 0, n = 0, k = 0;
  Index a_start = 0, b_start = 0, bias_start = 0, out_start = 0;
};

struct GemmOperands {
  bool transpose_a = false;
  bool transpose_b = false;
  /// out = accumulator + A B + bias. The accumulator and the bias are optional, and `out` may alias
  /// the accumulator.
  TypedPointer a, b, bias, accumulator, out;
};

void gemm(LaunchContext& context, const GemmOperands& operands,
          const std::vector<GemmProblem>& problems);
void gemm_on_tensor_cores(LaunchContext& context, const GemmOperands& operands,
                          const std::vector<GemmProblem>& problems);
/// Gives the same bits as `gemm_on_tensor_cores`, but runs only on compute capability 9.0.
void gemm_with_wgmma(LaunchContext& context, const GemmOperands& operands,
                     const std::vector<GemmProblem>& problems);

/// One problem of a grouped FP8 GEMM. A is part of x, and B is the transpose of part of the weight.
/// Their rows are as far apart as in those tensors, and the added fields locate their scales.
struct ScaledProblem : GemmProblem {
  Index first_row = 0, weight_matrix = 0, first_k = 0;
};

/// How the chains of 128 terms are combined: see op::ScaledMatmul.
enum class Accumulation : std::uint8_t { promoted, fast, block_scaled };

struct ScaledGemmOperands {
  Accumulation accumulation = Accumulation::promoted;
  ScaledTensor x, weight;
  /// The bias is optional.
  TypedPointer bias, out;
};

void scaled_gemm(LaunchContext& context, const ScaledGemmOperands& operands,
                 const std::vector<ScaledProblem>& problems);
/// Sums as an H100's tensor cores do, and runs only on compute capability 9.0.
void scaled_gemm_with_wgmma(LaunchContext& context, const ScaledGemmOperands& operands,
                            const std::vector<ScaledProblem>& problems);

// attention_forward.cu and attention_backward.cu, here and in tensor_cores/, and attention_rows.cu

/// The shape of q or of the output, [batch, queries, heads, head_dim].
struct AttentionSizes {
  Index batch = 0, queries = 0, heads = 0, head_dim = 0;
};

/// Attention of q to one block of keys and values, such as the shard that arrives in one step of
/// ring attention. k is [batch, keys, kv_heads, head_dim], and v is [batch, keys, kv_heads,
/// value_dim].
struct AttentionBlock {
  /// The shape of q.
  AttentionSizes sizes;
  Index keys = 0, kv_heads = 0, value_dim = 0;
  /// A trimmed mask, whose `documents` are in device memory.
  internal::Mask mask;
  internal::ScoreFunction scores;
  TypedPointer q, k, v;
};

/// The state of an online softmax, in float32. `weighted_values` is the unnormalised output,
/// [batch, queries, heads, value_dim]. The row statistics `max` and `sum` are [batch, heads,
/// queries].
struct SoftmaxState {
  float* weighted_values = nullptr;
  float* max = nullptr;
  float* sum = nullptr;
};

/// Folds one block of keys into the state. `before` is all null for the first block. `after` may
/// alias the `weighted_values` of `before`, but not the statistics, which several thread blocks
/// read.
void attend(LaunchContext& context, const AttentionBlock& block, SoftmaxState before,
            SoftmaxState after);
void attend_on_tensor_cores(LaunchContext& context, const AttentionBlock& block,
                            SoftmaxState before, SoftmaxState after);
/// out = weighted_values / sum, and softmax_lse = max + log(sum). The optional `sinks` [heads]
/// first add one more logit to each softmax.
void finish_attention(LaunchContext& context, AttentionSizes sizes, SoftmaxState state,
                      TypedPointer sinks, TypedPointer out, float* softmax_lse);
/// delta = rowsum(dout * out), which the backward pass subtracts from each row of dP.
void attention_delta(LaunchContext& context, AttentionSizes sizes, TypedPointer dout,
                     TypedPointer out, float* delta);

struct AttentionBackward {
  AttentionBlock block;
  TypedPointer dout;
  const float* softmax_lse = nullptr;
  const float* delta = nullptr;
  /// The optional start of dq's sum, from earlier blocks of keys. `dq` may alias this pointer.
  const float* dq_before = nullptr;
  float* dq = nullptr;
  float* dk = nullptr;
  float* dv = nullptr;
};

void attend_backward(LaunchContext& context, const AttentionBackward& operands);
void attend_backward_on_tensor_cores(LaunchContext& context, const AttentionBackward& operands);

/// `softmax_lse` and `delta` are [batch, heads, queries], and the other two are [heads].
struct SinksBackward {
  Index batch = 0, heads = 0, queries = 0;
  TypedPointer sinks;
  const float* softmax_lse = nullptr;
  const float* delta = nullptr;
  TypedPointer grad_sinks;
};

/// grad_sinks = -(the sum over the batch and the queries of exp(sink - softmax_lse) * delta).
void sinks_backward(LaunchContext& context, const SinksBackward& operands);

// router.cu

/// The router's results: the scores of all experts, [tokens, experts], and each token's top-k
/// experts, [tokens, top_k], best first.
struct Routing {
  internal::RouterSettings settings;
  Index tokens = 0, experts = 0, top_k = 0;
  float* probabilities = nullptr;
  std::int32_t* chosen = nullptr;
};

/// Scores and top-k. The selection bias is optional, and `weights` is [tokens, top_k].
void route(LaunchContext& context, const float* logits, TypedPointer selection_bias,
           const Routing& routing, float* weights);
void route_backward(LaunchContext& context, const Routing& routing, const float* grad_weights,
                    float* grad_logits);

// combine.cu

/// The experts' outputs, `rows` [row_count, width], with each token's row indices and optional
/// router weights, both [tokens, top_k]. A choice whose index is kNoRow is skipped.
struct CombineInputs {
  Index tokens = 0, top_k = 0, row_count = 0, width = 0;
  TypedPointer rows;
  const Index* positions = nullptr;
  const float* weights = nullptr;
};

/// out[t] = the sum over j of weights[t, j] * rows[positions[t, j]].
void combine(LaunchContext& context, const CombineInputs& in, TypedPointer out);
void combine_backward(LaunchContext& context, const CombineInputs& in, TypedPointer grad_out,
                      TypedPointer grad_rows, float* grad_weights);

// sort_and_scan.cu

/// Gives each key's position after a stable sort by destination, or kNoRow, and each destination's
/// number of rows. `shape` is that of `keys`, [tokens, keys of a token].
void place_by_key(LaunchContext& context, const std::int32_t* keys, MatrixShape shape,
                  internal::Destinations destinations, Index* positions, Index* counts);
/// Sums consecutive segments of the integers `x`, which have the given lengths.
void sum_segments(LaunchContext& context, TypedPointer x, const std::vector<Index>& lengths,
                  Index* sums);

// convolution.cu

/// One rank's shard of a causal depthwise conv1d. `x` is [tokens, channels] and starts at
/// `first_token` of the whole sequence. `halo` holds the `halo_tokens` tokens before `x`, and
/// `weight` is [channels, width]. `cu_seqlens` has the offsets at which the packed sequences start,
/// as in FlashAttention.
struct ConvInputs {
  Index tokens = 0, channels = 0, width = 0;
  Index first_token = 0, halo_tokens = 0, cu_seqlens_size = 0;
  bool silu = false;
  TypedPointer halo, x, weight, bias, cu_seqlens;
};

struct ConvGradients {
  TypedPointer halo, x, weight, bias;
};

void convolve(LaunchContext& context, const ConvInputs& in, TypedPointer y);
void convolve_backward(LaunchContext& context, const ConvInputs& in, TypedPointer grad_y,
                       ConvGradients grads);

// checks.cu. The host cannot read indices in a device tensor without synchronising. So a kernel
// checks the indices and records the first failure, which the host reads later. Meanwhile the
// kernels above skip any index that is out of range.

/// One GPU's record of the first failed check: the check's number, or 0, and the offending value.
struct CheckFailure {
  unsigned long long check = 0;
  Index value = 0;
};

/// Where a checking kernel records a failure, and the number, from 1, that identifies the check.
struct Check {
  CheckFailure* failure = nullptr;
  unsigned long long number = 0;
};

/// Fails unless every index is in [lowest, limit).
void check_in_range(LaunchContext& context, TypedPointer indices, Index count, Index lowest,
                    Index limit, Check check);
/// Fails if a position in [0, limit) occurs twice.
void check_distinct(LaunchContext& context, const Index* positions, Index count, Index limit,
                    Check check);
/// Fails if a value is less than the one before it.
void check_ascending(LaunchContext& context, TypedPointer values, Index count, Check check);

}  // namespace twinrank::cuda::kernels
