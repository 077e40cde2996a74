#pragma once

// The closed set of operations that a description (the function that each rank runs) can queue.
// Back ends visit these variants with no catch-all, so a back end that lacks a kernel does not
// compile. The public function that queues an operation has already checked the shapes, and its
// header (ops.h, attention.h, routing.h, convolution.h, group.h or rank.h) says what the operation
// computes.

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "twinrank/core/group.h"
#include "twinrank/core/internal/attention_ops.h"
#include "twinrank/core/internal/float8.h"
#include "twinrank/core/internal/operand.h"
#include "twinrank/core/internal/routing_steps.h"

namespace twinrank::op {

using internal::Operand;

struct Fill {
  float value = 0;
  Operand out;

  /// The value as a scalar of the output's type.
  Array element() const;
};

/// A copy from the host.
struct Upload {
  Array values;
  Operand out;
};

/// A copy to the host. It runs on the compute stream, so everything that the rank queues later
/// starts after it.
struct Read {
  /// An estimate, which has no values, asks `Workload::host_read` for the result by this name.
  std::string name;
  Operand x;
  /// Where the executor stores the values for the rank that waits for them.
  std::shared_ptr<Array> result;
  /// Whether an estimate may give only the first rows of `x`, which then repeat to fill it.
  bool accepts_repeating_rows = false;
};

/// A strided copy, which implements slices, concatenations, transposes and gathers. Together the
/// pieces write every byte of the output exactly once.
struct Copy {
  /// A 2-D copy from sources[source], as in cudaMemcpy2D: `runs` rows of `run_bytes` each, starting
  /// at the two offsets. A pitch is the distance from one row to the next.
  struct Piece {
    int source = 0;
    std::int64_t from_bytes = 0;
    std::int64_t to_bytes = 0;
    std::int64_t run_bytes = 0;
    std::int64_t runs = 1;
    std::int64_t from_pitch_bytes = 0;
    std::int64_t to_pitch_bytes = 0;
  };

  std::vector<Operand> sources;
  std::vector<Piece> pieces;
  Operand out;
};

struct Convert {
  Operand x, out;
};

/// out = x * operand, or x / operand if `divides`.
struct Scale {
  float operand = 1;
  bool divides = false;
  Operand x, out;
};

/// Adds `b` to the elements of `a` that start at `first_element`, and copies the rest of `a`.
struct Add {
  std::int64_t first_element = 0;
  Operand a, b, out;
};

struct Swiglu {
  Operand gate, up, out;
};

struct SwigluBackward {
  Operand grad_out, gate, up, grad_gate, grad_up;
};

/// One GEMM, or a grouped GEMM if there are several `products`.
struct Matmul {
  /// One dense [m, k] x [k, n] GEMM. The starts are offsets into the operands, in elements.
  struct Product {
    std::int64_t m = 0, n = 0, k = 0;
    std::int64_t a_start = 0, b_start = 0, bias_start = 0, out_start = 0;
  };

  bool transpose_a = false;
  bool transpose_b = false;
  std::vector<Product> products;
  /// The bias and the accumulator are optional.
  Operand a, b, bias, accumulator, out;
};

/// FP8 values [..., rows, columns], and their float32 scales.
struct ScaledOperand {
  internal::ScaleLayout layout;
  Operand values, scales;
};

struct Quantize {
  /// Whether `x` is [..., columns, rows].
  bool transpose = false;
  /// If false, `out.scales` is an input.
  bool computes_scales = true;
  bool power_of_two_scales = false;
  Operand x;
  ScaledOperand out;
};

struct Dequantize {
  ScaledOperand x;
  Operand out;
};

/// One scaled GEMM, or a grouped one if there are several `products`.
struct ScaledMatmul {
  enum class Accumulation : std::uint8_t {
    /// Chains of 128 terms are added in float32, and the sum is scaled.
    promoted,
    /// The same, except that tensor cores run one chain over all of K.
    fast,
    /// Each chain of 128 terms is scaled as it is added.
    block_scaled
  };

  /// `m` rows of x from `first_row`, times the `n` rows of one matrix of the weight, over the `k`
  /// columns from `first_k`, which is a multiple of 128. The starts are offsets in elements.
  struct Product {
    std::int64_t m = 0, n = 0, k = 0;
    std::int64_t first_row = 0, weight_matrix = 0, first_k = 0;
    std::int64_t bias_start = 0, out_start = 0;
  };

  Accumulation accumulation = Accumulation::promoted;
  std::vector<Product> products;
  ScaledOperand x, weight;
  /// The bias is optional.
  Operand bias, out;
};

/// The inputs of attention on one block of keys. The mask lies within the operands, and has been
/// trimmed.
struct AttentionBlock {
  internal::AttentionSpec spec;
  Operand q, k, v;
};

/// The accumulators of the online softmax: see AttentionState in attention.h.
struct SoftmaxState {
  Operand weighted_values, max, sum;
};

struct Attend {
  AttentionBlock block;
  /// The state without and with this block of keys. `before` is empty for the first block.
  SoftmaxState before, after;
};

struct FinishAttention {
  SoftmaxState state;
  /// The sinks are optional.
  Operand sinks, out, softmax_lse;
};

struct AttentionDelta {
  Operand dout, out, delta;
};

struct AttendBackward {
  AttentionBlock block;
  /// `dq_before` is optional: the gradient from earlier blocks of keys, which `dq` then includes.
  Operand dout, softmax_lse, delta, dq_before, dq, dk, dv;
};

struct SinksBackward {
  Operand sinks, softmax_lse, delta, grad_sinks;
};

struct Route {
  internal::RouterSettings settings;
  /// The selection bias is optional.
  Operand logits, selection_bias, probabilities, experts, weights;
};

struct RouteBackward {
  internal::RouterSettings settings;
  Operand probabilities, experts, grad_weights, grad_logits;
};

// In a `sparse` operation, a choice may have no row: see internal/routing.h.

struct PlaceByKey {
  bool sparse = false;
  /// Unless the placement is sparse, each key is a destination of its own.
  internal::Destinations destinations;
  Operand keys, positions, counts;

  /// How many consecutive keys belong to one token, which gets at most one row in a destination.
  std::int64_t keys_per_token() const { return sparse ? keys.dim(1) : 1; }
};

struct Dispatch {
  bool sparse = false;
  Operand tokens, positions, rows;
};

struct Combine {
  bool sparse = false;
  /// The weights are optional.
  Operand rows, positions, weights, out;
};

struct CombineBackward {
  bool sparse = false;
  Operand grad_out, rows, positions, weights, grad_rows, grad_weights;
};

struct SumSegments {
  std::vector<std::int64_t> lengths;
  Operand x, sums;
};

/// See ConvShard and ConvLayer in convolution.h. The halo is the tokens that precede `x`.
struct ConvInputs {
  std::int64_t first_token = 0;
  bool silu = false;
  /// The bias is optional.
  Operand halo, x, weight, bias, cu_seqlens;
};

struct CausalConv {
  ConvInputs in;
  Operand y;
};

struct CausalConvBackward {
  ConvInputs in;
  Operand grad_y, grad_halo, grad_x, grad_weight, grad_bias;
};

/// Compute that has a cost but no kernel: see twinrank::Work.
struct Work {
  std::string name;
  double flops = 0;
  double memory_traffic_bytes = 0;
  DType dtype = DType::bfloat16;
  std::optional<double> seconds;
};

/// The operations that involve one rank only.
using Compute =
    std::variant<Fill, Upload, Read, Copy, Convert, Scale, Add, Swiglu, SwigluBackward, Matmul,
                 Quantize, Dequantize, ScaledMatmul, Attend, FinishAttention, AttentionDelta,
                 AttendBackward, SinksBackward, Route, RouteBackward, PlaceByKey, Dispatch, Combine,
                 CombineBackward, SumSegments, CausalConv, CausalConvBackward, Work>;

struct AllGather {
  Operand x, out;
};

struct AllReduce {
  Reduction reduction = Reduction::sum;
  Operand x, out;
  /// If set, this is a reduce to that member. Only the predicted time differs from an all-reduce.
  std::optional<int> root;
};

struct ReduceScatter {
  Reduction reduction = Reduction::sum;
  Operand x, out;
};

struct Broadcast {
  int root = 0;
  Operand x, out;
};

struct AllToAll {
  std::vector<std::int64_t> send_rows, receive_rows;
  Operand x, out;

  std::int64_t row_bytes() const {
    return x.shape().elements_between(1, x.shape().axes()) * element_bytes(x.dtype());
  }
};

/// The operations that all members of a group run together.
using Collective = std::variant<AllGather, AllReduce, ReduceScatter, Broadcast, AllToAll>;

/// One send or receive.
struct Message {
  /// An index in the group, and not a global rank.
  int peer = 0;
  Operand payload;
};

using Messages = boost::container::small_vector<Message, 2>;

/// Grouped sends and receives. Both lists are sorted by peer, and each peer's messages stay in
/// program order.
struct Exchange {
  Messages sends, receives;
  /// Whether this came from Group::shift, in which every member sends the same distance round the
  /// ring.
  bool is_shift = false;
};

using Operation = std::variant<Compute, Collective, Exchange>;

}  // namespace twinrank::op
