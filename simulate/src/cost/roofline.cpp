#include "cost/roofline.h"

#include <algorithm>

namespace twinrank::simulate {
namespace {

struct Demand {
  double memory_bytes = 0;
  /// Of products alone. Other arithmetic hides behind its memory traffic.
  double flops = 0;
  DType dtype = DType::float32;
  double host_bytes = 0;
  bool stops_host = false;
};

template <typename... Operands>
double bytes_of(const Operands&... operands) {
  return (static_cast<double>(operands.size_bytes()) + ...);
}

double state_bytes(const op::SoftmaxState& state) {
  return bytes_of(state.weighted_values, state.max, state.sum);
}

/// The flops of one product over all the pairs of a query and a key that the mask leaves.
double product_flops(const op::AttentionBlock& block) {
  const AttentionMask& mask = block.options.mask;
  const auto keys = static_cast<double>(mask.key_limit);
  const auto pairs_before = [&](std::int64_t query) {
    const auto queries = static_cast<double>(query);
    const double growing = mask.causal ? std::min(queries, keys) : 0;
    return (growing * (growing + 1) / 2) + ((queries - growing) * keys);
  };
  const double pairs = pairs_before(block.q.dim(1)) - pairs_before(mask.first_query);
  return 2 * pairs * static_cast<double>(block.q.dim(0) * block.q.dim(2) * block.q.dim(3));
}

Demand demand(const op::Fill& op) { return {bytes_of(op.out)}; }
Demand demand(const op::Upload& op) { return {.host_bytes = bytes_of(op.out)}; }
Demand demand(const op::Read& op) { return {.host_bytes = bytes_of(op.x), .stops_host = true}; }
Demand demand(const op::Copy& op) { return {2 * bytes_of(op.out)}; }
Demand demand(const op::Convert& op) { return {bytes_of(op.x, op.out)}; }
Demand demand(const op::Scale& op) { return {bytes_of(op.x, op.out)}; }

/// In place, so it touches only as much of `a` as `b` covers.
Demand demand(const op::Add& op) {
  return {bytes_of(op.b) + static_cast<double>(2 * op.b.elements() * element_bytes(op.a.dtype()))};
}
Demand demand(const op::Swiglu& op) { return {bytes_of(op.gate, op.up, op.out)}; }

Demand demand(const op::SwigluBackward& op) {
  return {bytes_of(op.grad_out, op.gate, op.up, op.grad_gate, op.grad_up)};
}

Demand demand(const op::Matmul& op) {
  Demand total{.memory_bytes = bytes_of(op.a, op.bias, op.accumulator, op.out),
               .dtype = op.a.dtype() == op.b.dtype() ? op.a.dtype() : DType::float32};
  for (const op::Matmul::Product& product : op.products) {
    // An expert that gets no rows is never read.
    const auto b_elements = static_cast<double>(product.m == 0 ? 0 : product.n * product.k);
    total.memory_bytes += b_elements * static_cast<double>(element_bytes(op.b.dtype()));
    total.flops += 2 * static_cast<double>(product.m) * b_elements;
  }
  return total;
}

Demand demand(const op::Attend& op) {
  return {
      bytes_of(op.block.q, op.block.k, op.block.v) + state_bytes(op.before) + state_bytes(op.after),
      2 * product_flops(op.block), op.block.q.dtype()};
}

Demand demand(const op::FinishAttention& op) {
  return {state_bytes(op.state) + bytes_of(op.out, op.softmax_lse)};
}

Demand demand(const op::AttentionDelta& op) { return {bytes_of(op.dout, op.out, op.delta)}; }

Demand demand(const op::AttendBackward& op) {
  return {bytes_of(op.block.q, op.block.k, op.block.v, op.dout, op.softmax_lse, op.delta,
                   op.dq_before, op.dq, op.dk, op.dv),
          5 * product_flops(op.block), op.block.q.dtype()};
}

Demand demand(const op::Route& op) {
  return {bytes_of(op.logits, op.probabilities, op.experts, op.weights)};
}

Demand demand(const op::RouteBackward& op) {
  return {bytes_of(op.probabilities, op.experts, op.grad_weights, op.grad_logits)};
}

Demand demand(const op::PlaceByKey& op) { return {bytes_of(op.keys, op.positions, op.counts)}; }
Demand demand(const op::Dispatch& op) { return {bytes_of(op.tokens, op.positions, op.rows)}; }
Demand demand(const op::Combine& op) {
  return {bytes_of(op.rows, op.positions, op.weights, op.out)};
}

Demand demand(const op::CombineBackward& op) {
  return {bytes_of(op.grad_out, op.rows, op.positions, op.weights, op.grad_rows, op.grad_weights)};
}

Demand demand(const op::SumSegments& op) { return {bytes_of(op.x, op.sums)}; }

/// With a few taps, its arithmetic is small. With many, it runs at the float32 rate.
Demand convolution(const op::ConvInputs& in, double passes, double other_bytes) {
  return {
      bytes_of(in.halo, in.x, in.weight, in.bias) + other_bytes,
      2 * passes * static_cast<double>(in.x.elements()) * static_cast<double>(in.weight.dim(1))};
}

Demand demand(const op::CausalConv& op) { return convolution(op.in, 1, bytes_of(op.y)); }

Demand demand(const op::CausalConvBackward& op) {
  return convolution(op.in, op.in.silu ? 3 : 2,
                     bytes_of(op.grad_y, op.grad_halo, op.grad_x, op.grad_weight, op.grad_bias));
}

Demand demand(const op::Work& op) { return {op.memory_traffic_bytes, op.flops, op.dtype}; }

}  // namespace

double compute_seconds(const op::Compute& operation, const Gpu& gpu) {
  const Demand need = std::visit([](const auto& op) { return demand(op); }, operation);
  const double peak_flops_per_second =
      element_bytes(need.dtype) == 2 ? gpu.tensor_flops_per_second : gpu.float32_flops_per_second;
  const std::chrono::duration<double> overhead =
      need.stops_host ? gpu.host_read_latency : gpu.launch_time;
  return overhead.count() +
         std::max({need.flops / (peak_flops_per_second * gpu.compute_efficiency),
                   need.memory_bytes / (gpu.memory_bytes_per_second * gpu.memory_efficiency),
                   need.host_bytes / gpu.host_bytes_per_second});
}

}  // namespace twinrank::simulate
