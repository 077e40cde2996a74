// Attention's small kernels, which handle each query by itself: the softmax's final division,
// delta, and the sinks' gradient.

#include <array>
#include <vector>

#include "cpu/kernels/attention_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

/// For each token and head of `x` [batch, tokens, heads, head_dim], calls
/// `body(first, statistic, buffers)`. `first` is the index of the head's first element in `x`,
/// `statistic` its index in a [batch, heads, tokens] tensor, and `buffers` two scratch rows.
template <typename Body>
void for_each_head_row(const Operand& x, const Body& body) {
  const std::int64_t tokens = x.dim(1);
  const std::int64_t heads = x.dim(2);
  const std::int64_t head_dim = x.dim(3);
  const std::int64_t token_cost = heads * head_dim * 8;
  parallel_ranges(x.dim(0) * tokens, token_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::array buffers{scratch.row(head_dim), scratch.row(head_dim)};
    for (std::int64_t token = first; token < end; ++token) {
      const std::int64_t statistic = (token / tokens * heads * tokens) + (token % tokens);
      for (std::int64_t head = 0; head < heads; ++head) {
        body(((token * heads) + head) * head_dim, statistic + (head * tokens), buffers);
      }
    }
  });
}

std::vector<float> sink_logits(const Cpu& cpu, const Operand& sinks) {
  Scratch scratch;
  const std::span<float> logits = scratch.row(sinks.dim(0));
  load(cpu, sinks, /*first=*/0, logits);
  return {logits.begin(), logits.end()};
}

/// One head of a statistic [batch, heads, queries], with the sequences end to end.
std::span<float> statistics_of_head(const Operand& x, std::int64_t head, Scratch& scratch) {
  const std::int64_t queries = x.dim(2);
  const std::span<float> row = scratch.row(x.dim(0) * queries);
  for (std::int64_t sequence = 0; sequence < x.dim(0); ++sequence) {
    std::copy_n(x.data_as<float>() + statistic_start(x, sequence, head), queries,
                row.begin() + (sequence * queries));
  }
  return row;
}

}  // namespace

void execute(const Cpu& cpu, const op::FinishAttention& op) {
  allocate(cpu, op.out);
  allocate(cpu, op.softmax_lse);
  const std::vector<float> sinks = op.sinks ? sink_logits(cpu, op.sinks) : std::vector<float>();
  for_each_head_row(op.out, [&](std::int64_t first, std::int64_t statistic, const auto& buffers) {
    float max = op.state.max.data_as<float>()[statistic];
    float sum = op.state.sum.data_as<float>()[statistic];
    load(cpu, op.state.weighted_values, first, buffers[0]);
    if (op.sinks) {
      const std::int64_t head = statistic / op.out.dim(1) % op.out.dim(2);
      const auto joined = internal::SoftmaxWithSink::of(max, sum, sinks[head]);
      cpu.simd.scale(buffers[0], joined.rescale);
      max = joined.max;
      sum = joined.sum;
    }
    op.softmax_lse.data_as<float>()[statistic] = portable::canonical(max + portable::log(sum));
    // A query that saw no key has a sum of 0, and keeps its output of zeros.
    cpu.simd.divide(buffers[0], sum == 0 ? 1 : sum);
    store(cpu, buffers[0], op.out, first);
  });
}

// Delta is the dot product of dout and the output, for each token and head. The backward pass
// subtracts it in the softmax's gradient.
void execute(const Cpu& cpu, const op::AttentionDelta& op) {
  allocate(cpu, op.delta);
  for_each_head_row(op.out, [&](std::int64_t first, std::int64_t statistic, const auto& buffers) {
    const std::span<const float> dout(load_or_view(cpu, op.dout, first, buffers[0]),
                                      buffers[0].size());
    op.delta.data_as<float>()[statistic] =
        portable::canonical(cpu.simd.dot(dout, load_or_view(cpu, op.out, first, buffers[1])));
  });
}

// A sink has the probability exp(sink - lse) and the value 0, so its logit's gradient is that
// probability times (0 - delta).
void execute(const Cpu& cpu, const op::SinksBackward& op) {
  allocate(cpu, op.grad_sinks);
  const std::vector<float> sinks = sink_logits(cpu, op.sinks);
  const std::int64_t head_cost = op.delta.dim(0) * op.delta.dim(2) * 16;
  parallel_each(std::ssize(sinks), head_cost, [&](std::int64_t head) {
    Scratch scratch;
    // -lse - (-sink) is exactly sink - lse.
    const std::span<float> probabilities = statistics_of_head(op.softmax_lse, head, scratch);
    cpu.simd.scale(probabilities, -1);
    cpu.simd.exp_shifted(probabilities, -sinks[head]);
    const std::span<float> grad = scratch.row(1);
    grad[0] = -cpu.simd.dot(probabilities, statistics_of_head(op.delta, head, scratch).data());
    store(cpu, grad, op.grad_sinks, head);
  });
}

}  // namespace twinrank::simulate
