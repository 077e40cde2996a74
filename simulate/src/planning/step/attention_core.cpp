#include "planning/step/attention_core.h"

#include "planning/step/small_kernels.h"
#include "twinrank/core/algorithms/ring_attention.h"
#include "twinrank/core/algorithms/ulysses_attention.h"
#include "twinrank/core/ops.h"

namespace twinrank::simulate {
namespace {

struct Projections {
  Tensor q, k, v;
};

/// Its result, and what gives the gradients from the result's.
struct Attended {
  Tensor out;
  std::function<AttentionGradients(const Tensor& grad)> backward;
};

Attended round_a_ring(const Group& ring, const Projections& in, RingLayout layout) {
  const RingAttentionOptions options{.causal = true, .layout = layout};
  const AttentionResult result = ring_attention_forward(ring, in.q, in.k, in.v, options);
  return {result.out, [=](const Tensor& grad) {
            return ring_attention_backward(ring, grad, in.q, in.k, in.v, result, options);
          }};
}

Attended by_heads(const Group& group, const Projections& in) {
  const UlyssesForward forward = ulysses_attention_forward(
      group, in.q, in.k, in.v, {.causal = true, .save_for_backward = true});
  return {forward.out, [group, saved = forward.saved](const Tensor& grad) {
            return ulysses_attention_backward(group, grad, saved);
          }};
}

/// Batched products, with every score in memory. Each query head has its own copy of k and v.
Attended with_all_scores(const Rank& rank, const Projections& in, bool has_dropout) {
  const Shape& shape = in.q.shape();
  const std::vector<std::int64_t> heads(shape[0] * shape[2], shape[1]);
  const auto as_rows = [](const Tensor& x) {
    return reshape(x, {x.dim(0) * x.dim(1) * x.dim(2), x.dim(3)});
  };
  const auto times = [=](const Tensor& a, const Tensor& b, bool transposes) {
    return matmul(a, reshape(b, {std::ssize(heads), shape[1], shape[3]}),
                  {.transpose_b = transposes, .group_rows = heads});
  };
  const auto over_queries = [=](const Tensor& a, const Tensor& b) {
    return matmul(a, as_rows(b), {.transpose_a = true, .group_rows = heads});
  };
  const TensorType scores{kHalf, {std::ssize(heads) * shape[1], shape[1]}};
  const Tensor p =
      small_kernel(rank, "softmax", {times(as_rows(in.q), in.k, true)}, {scores}).front();
  const std::vector<Tensor> kept =
      has_dropout ? small_kernel(rank, "dropout", {p}, {scores, mask_for(p)}) : std::vector{p};
  const Tensor out =
      small_kernel(rank, "transpose", {times(kept.front(), in.v, false)}, {in.q.type()}).front();
  return {out, [=](const Tensor& grad) {
            Tensor grad_scores = times(as_rows(grad), in.v, true);
            const Tensor dv = over_queries(kept.front(), grad);
            if (has_dropout) {
              grad_scores =
                  small_kernel(rank, "dropout", {grad_scores, kept.back()}, {scores}).front();
            }
            grad_scores = small_kernel(rank, "softmax", {grad_scores, p}, {scores}).front();
            return AttentionGradients{times(grad_scores, in.k, false),
                                      over_queries(grad_scores, in.q), dv};
          }};
}

}  // namespace

Tensor attention_core(const Rank& rank, const Group& group, const Layout& layout,
                      const HeadShapes& shapes, bool has_dropout, Tensor qkv, Tape& tape) {
  const bool is_fused = layout.attention == AttentionKernel::fused;
  const TensorType joined = qkv.type();
  const TensorType k{kHalf, is_fused ? shapes.k : shapes.q};
  const Projections in{in_no_time(rank, {kHalf, shapes.q}, {std::move(qkv)}), in_no_time(rank, k),
                       in_no_time(rank, k)};
  Attended attended;
  if (!is_fused) {
    attended = with_all_scores(rank, in, has_dropout);
  } else if (layout.context == Context::ulysses && layout.cp > 1) {
    attended = by_heads(group, in);
  } else {
    attended = round_a_ring(
        group, in, layout.context == Context::ring ? RingLayout::contiguous : RingLayout::zigzag);
  }
  tape.push([=, backward = std::move(attended.backward)](const Tensor& grad) {
    const auto [dq, dk, dv] = backward(reshape(grad, shapes.q));
    return small_kernel(rank, "join", {dq, dk, dv}, {joined}).front();
  });
  return reshape(attended.out, {joined.shape[0], shapes.q[2] * shapes.q[3]});
}

}  // namespace twinrank::simulate
