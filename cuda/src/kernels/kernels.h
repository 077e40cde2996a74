#pragma once

// The GPU kernels. Each function queues its work and returns. Those `on_cores` take operands of one
// 16-bit type and have the arithmetic of this GPU's tensor cores. The others are `portable`.
// Pointers are the device's, and may be null where there are no elements. This header is all that
// nvcc sees of the back end, so it stays clear of heavy includes.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "twinrank/core/dtype.h"

namespace twinrank::cuda::kernels {

/// Counts and offsets have 64 bits throughout.
using Index = std::int64_t;

/// Where one operation's kernels go, and its working memory, which lasts until they have run.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual cudaStream_t stream() const = 0;
  virtual void* scratch_bytes(Index size_bytes) = 0;
  virtual void* upload_bytes(std::span<const std::byte> bytes) = 0;
  /// Throws unless the status is success.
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

/// Elements whose type is known only at run time. An operand that is left out has no data.
struct Typed {
  void* data = nullptr;
  DType dtype = DType::float32;
};

struct Extent {
  Index rows = 0;
  Index columns = 0;
};

// movement.cu

/// Sets every element to the low bytes of `bits`.
void fill(Queue& queue, Typed out, Index elements, std::uint64_t bits);

/// `runs` stretches of `run_bytes`, a pitch apart on each side.
struct Piece {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  Index run_bytes = 0;
  Index runs = 1;
  Index from_pitch_bytes = 0;
  Index to_pitch_bytes = 0;
};

void copy(Queue& queue, const std::vector<Piece>& pieces);

/// `positions` is `choices`: [tokens, top_k].
void dispatch(Queue& queue, const void* tokens, const Index* positions, Extent choices,
              Index row_bytes, void* rows);

// elementwise.cu. An output may be one of the inputs.

void convert(Queue& queue, Index count, Typed x, Typed out);
void scale(Queue& queue, Index count, Typed x, float operand, bool divides, Typed out);
void add(Queue& queue, Index count, Typed a, Typed b, Typed out);
void swiglu(Queue& queue, Index count, Typed gate, Typed up, Typed out);
void swiglu_backward(Queue& queue, Index count, Typed grad_out, Typed gate, Typed up,
                     Typed grad_gate, Typed grad_up);

enum class Fold : std::uint8_t { sum, mean, max, min, product };

/// Folds the rows of `parts` in ascending order. They may hold integers.
void reduce(Queue& queue, Extent extent, Typed parts, Fold fold, void* out);

// matmul.cu, and its namesake in cores/

/// One product of dense matrices, which start at these elements of the operands.
struct Product {
  Index m = 0, n = 0, k = 0;
  Index a_start = 0, b_start = 0, bias_start = 0, out_start = 0;
};

struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  /// `out` may be the accumulator.
  Typed a, b, bias, accumulator, out;
};

void matmul(Queue& queue, const Matmul& operands, const std::vector<Product>& products);
void matmul_on_cores(Queue& queue, const Matmul& operands, const std::vector<Product>& products);

// attention_forward.cu and attention_backward.cu, and their namesakes in cores/

struct AttentionSizes {
  Index batch = 0, queries = 0, heads = 0, head_dim = 0;
};

struct AttentionBlock {
  AttentionSizes sizes;
  Index keys = 0, kv_heads = 0;
  Index first_query = 0, key_limit = 0;
  bool causal = false;
  float scale = 1;
  Typed q, k, v;
};

struct SoftmaxState {
  float* weighted_values = nullptr;
  float* max = nullptr;
  float* sum = nullptr;
};

/// The states may share `weighted_values`, but not their statistics.
void attend(Queue& queue, const AttentionBlock& block, SoftmaxState before, SoftmaxState after);
void attend_on_cores(Queue& queue, const AttentionBlock& block, SoftmaxState before,
                     SoftmaxState after);
void finish_attention(Queue& queue, AttentionSizes sizes, SoftmaxState state, Typed out,
                      float* softmax_lse);
void attention_delta(Queue& queue, AttentionSizes sizes, Typed dout, Typed out, float* delta);

struct AttentionBackward {
  AttentionBlock block;
  Typed dout;
  const float* softmax_lse = nullptr;
  const float* delta = nullptr;
  /// It may be `dq`.
  const float* dq_before = nullptr;
  float* dq = nullptr;
  float* dk = nullptr;
  float* dv = nullptr;
};

void attend_backward(Queue& queue, const AttentionBackward& operands);
void attend_backward_on_cores(Queue& queue, const AttentionBackward& operands);

// routing.cu

struct Routing {
  Index tokens = 0, experts = 0, top_k = 0;
  float* probabilities = nullptr;
  std::int32_t* chosen = nullptr;
};

void route(Queue& queue, const float* logits, Routing routing, float* weights);
void route_backward(Queue& queue, Routing routing, const float* grad_weights, float* grad_logits);

struct Combination {
  Index tokens = 0, top_k = 0, width = 0;
  Typed rows;
  const Index* positions = nullptr;
  const float* weights = nullptr;
};

void combine(Queue& queue, const Combination& in, Typed out);
void combine_backward(Queue& queue, const Combination& in, Typed grad_out, Typed grad_rows,
                      float* grad_weights);

// integers.cu

void place_by_key(Queue& queue, const std::int32_t* keys, Index count, Index key_count,
                  Index* positions, Index* counts);
void sum_segments(Queue& queue, Typed x, const std::vector<Index>& lengths, Index* sums);

// convolution.cu

struct Convolution {
  Index tokens = 0, channels = 0, width = 0;
  Index first_token = 0, halo_tokens = 0, sequence_starts = 0;
  bool silu = false;
  Typed halo, x, weight, bias, cu_seqlens;
};

struct ConvGradients {
  Typed halo, x, weight, bias;
};

void convolve(Queue& queue, const Convolution& in, Typed y);
void convolve_backward(Queue& queue, const Convolution& in, Typed grad_y, ConvGradients grads);

// checks.cu. Indices come from tensors, which the host cannot see without waiting. So a kernel
// checks them and leaves a complaint, and the kernels above skip any that is out of range.

/// The first check that failed on a GPU, or 0, and the value that failed it.
struct Complaint {
  unsigned long long check = 0;
  Index value = 0;
};

struct Check {
  Complaint* complaint = nullptr;
  unsigned long long number = 0;
};

void check_below(Queue& queue, Typed indices, Index count, Index limit, Check check);
void check_distinct(Queue& queue, const Index* positions, Index count, Check check);
void check_ascending(Queue& queue, Typed values, Index count, Check check);

}  // namespace twinrank::cuda::kernels
