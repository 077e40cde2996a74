// Maps each of twinrank's compute operations to the kernel that production code would launch for
// it. This file gives only the kernel's kind and shapes, from which the cost model computes a time.
// An Elementwise kernel is written as {inputs, outputs}.

#include "twinrank/core/internal/trace/kernel.h"

#include <algorithm>

namespace twinrank::trace {
namespace {

using internal::Operand;

/// The operands' types. Optional operands that were left out are skipped.
template <typename... Operands>
Types types_of(const Operands&... operands) {
  Types types;
  types.reserve(sizeof...(operands));
  for (const Operand* operand : {&operands...}) {
    if (*operand) types.push_back(operand->type());
  }
  return types;
}

Kernel kernel_for(const op::Fill& op) { return Elementwise{.outputs = types_of(op.out)}; }
Kernel kernel_for(const op::Upload& op) { return HostCopy{op.out.type(), /*to_host=*/false}; }
Kernel kernel_for(const op::Read& op) { return HostCopy{op.x.type(), /*to_host=*/true}; }

/// A copy reads as many bytes as it writes, however large its sources are, so the output's type
/// stands in for the input's.
Kernel kernel_for(const op::Copy& op) { return Elementwise{types_of(op.out), types_of(op.out)}; }

Kernel kernel_for(const op::Convert& op) { return Elementwise{types_of(op.x), types_of(op.out)}; }
Kernel kernel_for(const op::Scale& op) { return Elementwise{types_of(op.x), types_of(op.out)}; }

/// Production code adds in place, and so touches only the part of `a` that `b` covers.
Kernel kernel_for(const op::Add& op) {
  const TensorType covered{op.a.dtype(), op.b.shape()};
  return Elementwise{.inputs = {covered, op.b.type()}, .outputs = {covered}};
}

Kernel kernel_for(const op::Swiglu& op) {
  return Elementwise{types_of(op.gate, op.up), types_of(op.out)};
}

Kernel kernel_for(const op::SwigluBackward& op) {
  return Elementwise{types_of(op.grad_out, op.gate, op.up), types_of(op.grad_gate, op.grad_up)};
}

/// In a grouped GEMM, consecutive GEMMs of the same size become one GemmProblem with a count.
std::vector<GemmProblem> problems_of(const auto& products) {
  std::vector<GemmProblem> problems;
  for (const auto& product : products) {
    GemmProblem* last = problems.empty() ? nullptr : &problems.back();
    if (last != nullptr && last->m == product.m && last->n == product.n && last->k == product.k) {
      ++last->count;
    } else {
      problems.push_back({product.m, product.n, product.k});
    }
  }
  return problems;
}

Kernel kernel_for(const op::Matmul& op) {
  return Gemm{.problems = problems_of(op.products),
              .a_dtype = op.a.dtype(),
              .b_dtype = op.b.dtype(),
              .out_dtype = op.out.dtype(),
              .addends = types_of(op.bias, op.accumulator),
              .grouped = op.products.size() > 1};
}

/// A scale for the whole tensor takes a pass over `x` of its own. Other scales are found while the
/// row or the block is in registers.
Kernel kernel_for(const op::Quantize& op) {
  const bool reads_twice = op.computes_scales && op.out.scales.shape().axes() == 0;
  return Elementwise{types_of(op.x, reads_twice ? op.x : Operand()),
                     types_of(op.out.values, op.out.scales)};
}

Kernel kernel_for(const op::Dequantize& op) {
  return Elementwise{types_of(op.x.values, op.x.scales), types_of(op.out)};
}

Kernel kernel_for(const op::ScaledMatmul& op) {
  return Gemm{.problems = problems_of(op.products),
              .a_dtype = op.x.values.dtype(),
              .b_dtype = op.weight.values.dtype(),
              .out_dtype = op.out.dtype(),
              .addends = types_of(op.x.scales, op.weight.scales, op.bias),
              .grouped = op.products.size() > 1,
              .block_scaled = op.accumulation == op::ScaledMatmul::Accumulation::block_scaled};
}

/// q is [batch, queries, heads, head_dim], and k is [batch, keys, kv_heads, head_dim].
Attention attention_for(const op::AttentionBlock& block, bool backward, bool accumulates) {
  Attention attention{.dtype = block.q.dtype(),
                      .batch = block.q.dim(0),
                      .heads = block.q.dim(2),
                      .kv_heads = block.k.dim(2),
                      .head_dim = block.q.dim(3),
                      .value_dim = block.v.dim(3) == block.q.dim(3) ? 0 : block.v.dim(3),
                      .softcap = block.spec.scores.is_capped(),
                      .backward = backward,
                      .accumulates = accumulates};
  attention.set_mask(block.spec.mask);
  return attention;
}

Kernel kernel_for(const op::Attend& op) {
  const bool has_earlier_state = static_cast<bool>(op.before.max);
  return attention_for(op.block, /*backward=*/false, /*accumulates=*/has_earlier_state);
}

Kernel kernel_for(const op::AttendBackward& op) {
  const bool has_earlier_dq = static_cast<bool>(op.dq_before);
  return attention_for(op.block, /*backward=*/true, /*accumulates=*/has_earlier_dq);
}

Kernel kernel_for(const op::FinishAttention& op) {
  return Elementwise{types_of(op.state.weighted_values, op.state.max, op.state.sum, op.sinks),
                     types_of(op.out, op.softmax_lse)};
}

Kernel kernel_for(const op::AttentionDelta& op) {
  return Elementwise{types_of(op.dout, op.out), types_of(op.delta)};
}

Kernel kernel_for(const op::SinksBackward& op) {
  return Elementwise{types_of(op.sinks, op.softmax_lse, op.delta), types_of(op.grad_sinks)};
}

Kernel kernel_for(const op::Route& op) {
  return Elementwise{types_of(op.logits, op.selection_bias),
                     types_of(op.probabilities, op.experts, op.weights)};
}

Kernel kernel_for(const op::RouteBackward& op) {
  return Elementwise{types_of(op.probabilities, op.experts, op.grad_weights),
                     types_of(op.grad_logits)};
}

Kernel kernel_for(const op::PlaceByKey& op) {
  return Elementwise{types_of(op.keys), types_of(op.positions, op.counts)};
}

Kernel kernel_for(const op::Dispatch& op) {
  return Elementwise{types_of(op.tokens, op.positions), types_of(op.rows)};
}

Kernel kernel_for(const op::Combine& op) {
  return Elementwise{types_of(op.rows, op.positions, op.weights), types_of(op.out)};
}

Kernel kernel_for(const op::CombineBackward& op) {
  return Elementwise{types_of(op.grad_out, op.rows, op.positions, op.weights),
                     types_of(op.grad_rows, op.grad_weights)};
}

Kernel kernel_for(const op::SumSegments& op) {
  return Elementwise{types_of(op.x), types_of(op.sums)};
}

// A depthwise convolution cannot use tensor cores, so its arithmetic is float32 whatever its type.
Kernel kernel_for(const op::CausalConv& op) {
  const op::ConvInputs& in = op.in;
  return Convolution{.dtype = DType::float32,
                     .activation_shape = in.x.shape(),
                     .weight_shape = in.weight.shape(),
                     .inputs = types_of(in.halo, in.x, in.weight, in.bias),
                     .outputs = types_of(op.y)};
}

// Two passes give the gradients of the input and the weight. SiLU's derivative needs the
// convolution's output before the activation, which a third pass computes again.
Kernel kernel_for(const op::CausalConvBackward& op) {
  const op::ConvInputs& in = op.in;
  return Convolution{.dtype = DType::float32,
                     .activation_shape = in.x.shape(),
                     .weight_shape = in.weight.shape(),
                     .passes = in.silu ? 3 : 2,
                     .inputs = types_of(in.halo, in.x, in.weight, in.bias, op.grad_y),
                     .outputs = types_of(op.grad_halo, op.grad_x, op.grad_weight, op.grad_bias)};
}

Kernel kernel_for(const op::Work& op) {
  return Declared{op.dtype, op.flops, op.memory_traffic_bytes, op.seconds};
}

}  // namespace

internal::Mask Attention::mask() const {
  return {.queries = {first_query, first_query + queries},
          .keys = {first_key, first_key + keys},
          .query_positions = query_positions,
          .key_positions = key_positions,
          .causal = causal,
          .sliding_window = sliding_window,
          .documents = {document_starts.data(), std::ssize(document_starts)}};
}

void Attention::set_mask(const internal::Mask& mask) {
  first_query = mask.queries.first;
  queries = mask.queries.size();
  first_key = mask.keys.first;
  keys = mask.keys.size();
  causal = mask.causal;
  sliding_window = mask.sliding_window;

  const std::int64_t origin = std::min(mask.query_positions.first, mask.key_positions.first);
  query_positions = {mask.query_positions};
  key_positions = {mask.key_positions};
  query_positions.first -= origin;
  key_positions.first -= origin;
  document_starts.assign(mask.documents.positions, mask.documents.positions + mask.documents.count);
  for (std::int64_t& start : document_starts) start -= origin;
}

Kernel kernel_of(const op::Compute& operation) {
  return std::visit([](const auto& op) { return kernel_for(op); }, operation);
}

}  // namespace twinrank::trace
