#include "cost/prices/compute.h"

#include <algorithm>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

/// What a simple kernel asks of the GPU. It takes as long as the slowest of them.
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

Demand demand(const op::FinishAttention& op) {
  return {state_bytes(op.state) + bytes_of(op.out, op.softmax_lse)};
}

Demand demand(const op::AttentionDelta& op) { return {bytes_of(op.dout, op.out, op.delta)}; }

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

double seconds_for(const auto& op, const Cluster& cluster) {
  const Demand need = demand(op);
  const Gpu& gpu = cluster.gpu;
  return (need.stops_host ? gpu.host_read_seconds : gpu.kernel_seconds) +
         std::max({need.flops / (peak_flops_per_second(gpu, need.dtype) * cluster.gemm.efficiency),
                   streaming_seconds(gpu, need.memory_bytes),
                   need.host_bytes / gpu.host_bytes_per_second});
}

double seconds_for(const op::Matmul& op, const Cluster& cluster) {
  double memory_bytes = bytes_of(op.a, op.bias, op.accumulator, op.out);
  for (const op::Matmul::Product& product : op.products) {
    // An expert that gets no rows is never read.
    if (product.m > 0)
      memory_bytes += static_cast<double>(product.n * product.k * element_bytes(op.b.dtype()));
  }
  return gemm_seconds(cluster, op.products,
                      op.a.dtype() == op.b.dtype() ? op.a.dtype() : DType::float32, memory_bytes);
}

AttentionWork work_of(const op::AttentionBlock& block) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const AttentionMask& mask = block.options.mask;
  return {block.q.dtype(),      real(block.q.dim(0)), real(block.q.dim(2)),
          real(block.k.dim(2)), real(block.q.dim(3)), real(mask.first_query),
          real(block.q.dim(1)), real(mask.key_limit), mask.causal};
}

/// Production kernels cannot continue a sum, so their result is widened to float32 by one more
/// kernel, and merged into it by another.
double merging_seconds(const AttentionWork& work, const Gpu& gpu) {
  const double elements =
      work.batch * (work.end_query - work.first_query) * work.heads * work.head_dim;
  const auto bytes_an_element =
      static_cast<double>(element_bytes(work.dtype) + (4 * element_bytes(DType::float32)));
  return (2 * gpu.kernel_seconds) + streaming_seconds(gpu, elements * bytes_an_element);
}

double seconds_for(const op::Attend& op, const Cluster& cluster) {
  const AttentionWork work = work_of(op.block);
  return attention_seconds(cluster, work) +
         (op.before.max ? merging_seconds(work, cluster.gpu) : 0);
}

double seconds_for(const op::AttendBackward& op, const Cluster& cluster) {
  const AttentionWork work = work_of(op.block);
  return attention_backward_seconds(cluster, work) +
         (op.dq_before ? merging_seconds(work, cluster.gpu) : 0);
}

}  // namespace

// The host launches a kernel while the one before it runs, so only the shortest wait for it.
double compute_seconds(const op::Compute& operation, const Cluster& cluster) {
  if (const auto* work = std::get_if<op::Work>(&operation); work != nullptr && work->seconds)
    return *work->seconds;
  return std::max(cluster.gpu.launch_seconds,
                  std::visit([&](const auto& op) { return seconds_for(op, cluster); }, operation));
}

}  // namespace twinrank::simulate
