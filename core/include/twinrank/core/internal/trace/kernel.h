#pragma once

// The GPU kernels of a trace, by kind, shape and type. They hold no FLOPs, traffic or times: the
// formulas for those are in the cost model alone, so a saved trace can be priced again after the
// model has improved. A trace is the record of what every rank does (see trace.h).
//
// Each kind lists its fields in `each_field`, which both hashing and the trace file use. The names
// there are those of the file, and must not change.

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "twinrank/core/internal/operation.h"
#include "twinrank/core/shape.h"

namespace twinrank::trace {

using Types = std::vector<TensorType>;

/// A third argument of `visit`. It marks a field that the file leaves out while it has its type's
/// default value.
struct OmittedIfDefault {};

/// A kernel that reads each input once and writes each output once, such as an activation, a cast
/// or a copy.
struct Elementwise {
  static constexpr std::string_view kKind = "elementwise";
  static void each_field(auto& self, auto&& visit) {
    visit("inputs", self.inputs);
    visit("outputs", self.outputs);
  }
  bool operator==(const Elementwise&) const = default;

  Types inputs, outputs;
};

/// A kernel that copies chosen elements out of a table, as `embedding` and `index_select` do. The
/// table is left out, since only the chosen part of it is read.
struct Gather {
  static constexpr std::string_view kKind = "gather";
  static void each_field(auto& self, auto&& visit) {
    visit("indices", self.indices);
    visit("outputs", self.outputs);
  }
  bool operator==(const Gather&) const = default;

  Types indices, outputs;
};

/// A kernel that updates chosen elements of its destinations in place, as `index_add_` does.
struct Scatter {
  static constexpr std::string_view kKind = "scatter";
  static void each_field(auto& self, auto&& visit) {
    visit("inputs", self.inputs);
    visit("destinations", self.destinations);
  }
  bool operator==(const Scatter&) const = default;

  /// The inputs are the indices and the new values.
  Types inputs, destinations;
};

/// `count` GEMMs of [m, k] x [k, n].
struct GemmProblem {
  static void each_field(auto& self, auto&& visit) {
    visit("m", self.m);
    visit("n", self.n);
    visit("k", self.k);
    visit("count", self.count);
  }
  bool operator==(const GemmProblem&) const = default;

  std::int64_t m = 0, n = 0, k = 0;
  std::int64_t count = 1;
};

/// One launch of a plain, batched or grouped GEMM.
struct Gemm {
  static constexpr std::string_view kKind = "gemm";
  static void each_field(auto& self, auto&& visit) {
    visit("problems", self.problems);
    visit("a_dtype", self.a_dtype);
    visit("b_dtype", self.b_dtype);
    visit("out_dtype", self.out_dtype);
    visit("addends", self.addends);
    visit("grouped", self.grouped, OmittedIfDefault{});
    visit("block_scaled", self.block_scaled, OmittedIfDefault{});
    visit("nvfp4", self.nvfp4, OmittedIfDefault{});
  }
  bool operator==(const Gemm&) const = default;

  std::vector<GemmProblem> problems;
  DType a_dtype = DType::bfloat16;
  DType b_dtype = DType::bfloat16;
  DType out_dtype = DType::bfloat16;
  /// What the epilogue adds: a bias, an accumulator, both or neither.
  Types addends;
  /// Whether the problems are those of several experts, and not a batch.
  bool grouped = false;
  /// Whether FP8 operands have a scale for each block along K.
  bool block_scaled = false;
  /// Whether the operands are NVFP4. Their dtypes are then those of their scales.
  bool nvfp4 = false;
};

/// internal::Positions, with the names of its fields in the file.
struct ShardPositions : internal::Positions {
  static void each_field(auto& self, auto&& visit) {
    visit("first", self.first);
    visit("second_chunk", self.second_chunk);
    visit("gap", self.gap);
  }
};

/// A fused attention kernel, such as FlashAttention's.
struct Attention {
  static constexpr std::string_view kKind = "attention";
  static void each_field(auto& self, auto&& visit) {
    visit("dtype", self.dtype);
    visit("batch", self.batch);
    visit("heads", self.heads);
    visit("kv_heads", self.kv_heads);
    visit("head_dim", self.head_dim);
    visit("value_dim", self.value_dim, OmittedIfDefault{});
    visit("first_query", self.first_query);
    visit("queries", self.queries);
    visit("first_key", self.first_key, OmittedIfDefault{});
    visit("keys", self.keys);
    visit("query_positions", self.query_positions, OmittedIfDefault{});
    visit("key_positions", self.key_positions, OmittedIfDefault{});
    visit("causal", self.causal);
    visit("sliding_window", self.sliding_window, OmittedIfDefault{});
    visit("document_starts", self.document_starts, OmittedIfDefault{});
    visit("softcap", self.softcap, OmittedIfDefault{});
    visit("backward", self.backward);
    visit("accumulates", self.accumulates);
  }
  bool operator==(const Attention&) const = default;

  /// The fields from `first_query` to `document_starts`, as a mask that refers to this kernel.
  internal::Mask mask() const;
  /// Stores a mask in those fields. Positions are counted from the earlier shard's first token, so
  /// that steps of a ring that differ only in their place in the sequence are one kernel.
  void set_mask(const internal::Mask& mask);
  std::int64_t value_dim_or_head_dim() const { return value_dim > 0 ? value_dim : head_dim; }

  DType dtype = DType::bfloat16;
  std::int64_t batch = 0, heads = 0, kv_heads = 0, head_dim = 0;
  /// 0 if the values are as wide as the keys.
  std::int64_t value_dim = 0;
  /// The first token that takes part, and the number of such tokens.
  std::int64_t first_query = 0, queries = 0;
  std::int64_t first_key = 0, keys = 0;
  ShardPositions query_positions, key_positions;
  bool causal = false;
  std::int64_t sliding_window = 0;
  std::vector<std::int64_t> document_starts;
  bool softcap = false;
  bool backward = false;
  /// Whether its result is merged into that of earlier blocks of keys, as in ring attention.
  bool accumulates = false;
};

/// A convolution's forward or backward pass.
struct Convolution {
  static constexpr std::string_view kKind = "convolution";
  static void each_field(auto& self, auto&& visit) {
    visit("dtype", self.dtype);
    visit("activation_shape", self.activation_shape);
    visit("weight_shape", self.weight_shape);
    visit("passes", self.passes);
    visit("inputs", self.inputs);
    visit("outputs", self.outputs);
  }
  bool operator==(const Convolution&) const = default;

  /// The type that its arithmetic is done in.
  DType dtype = DType::float32;
  /// The shape of the forward pass's output, or of its input if the convolution is transposed.
  Shape activation_shape;
  /// As PyTorch lays it out, with the activation's channels first.
  Shape weight_shape;
  /// How many of these three it computes: the output, the input's gradient, and the weight's
  /// gradient. Each pass counts as the same number of FLOPs.
  std::int64_t passes = 1;
  Types inputs, outputs;
};

/// The kinds of kernel whose FLOPs the cost model counts, in addition to their memory traffic.
using MathKernel = std::variant<Gemm, Attention, Convolution>;

/// Several operators that production code runs as one kernel, whose temporaries never reach memory.
struct Fused {
  static constexpr std::string_view kKind = "fused";
  static void each_field(auto& self, auto&& visit) {
    visit("parts", self.parts);
    visit("inputs", self.inputs);
    visit("outputs", self.outputs);
  }
  bool operator==(const Fused&) const = default;

  /// The GEMMs, attentions and convolutions among the operators.
  std::vector<MathKernel> parts;
  /// The tensors that the operators read from outside, and the results that outlive the kernel.
  Types inputs, outputs;
};

/// A copy between the host's memory and the GPU's.
struct HostCopy {
  static constexpr std::string_view kKind = "host_copy";
  static void each_field(auto& self, auto&& visit) {
    visit("tensor", self.tensor);
    visit("to_host", self.to_host);
  }
  bool operator==(const HostCopy&) const = default;

  TensorType tensor;
  /// A copy to the host also synchronises the host with the GPU.
  bool to_host = false;
};

/// A kernel whose FLOPs and traffic, or whose time, the user stated with `Rank::work`.
struct Declared {
  static constexpr std::string_view kKind = "declared";
  static void each_field(auto& self, auto&& visit) {
    visit("dtype", self.dtype);
    visit("flops", self.flops);
    visit("memory_traffic_bytes", self.memory_traffic_bytes);
    visit("seconds", self.seconds);
  }
  bool operator==(const Declared&) const = default;

  DType dtype = DType::bfloat16;
  double flops = 0;
  double memory_traffic_bytes = 0;
  std::optional<double> seconds;
};

using Kernel = std::variant<Elementwise, Gather, Scatter, Gemm, Attention, Convolution, Fused,
                            HostCopy, Declared>;

/// The kernel that production code would launch for one of twinrank's own compute operations.
Kernel kernel_of(const op::Compute& operation);

}  // namespace twinrank::trace
