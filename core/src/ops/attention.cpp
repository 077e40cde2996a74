// Checks the operands of the attention operations, and queues them. attention.h has the contracts.

#include "twinrank/core/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/call.h"

namespace twinrank {
namespace {

using internal::Call;

TensorType in_float32(const Tensor& x) { return {DType::float32, x.shape()}; }

/// The type of a softmax statistic for the queries `q`: float32 [batch, heads, queries].
TensorType statistic_type(const Tensor& q) {
  return {DType::float32, {q.dim(0), q.dim(2), q.dim(1)}};
}

void require_float_4d(const Call& call, std::string_view role, const Tensor& x) {
  call.require_float(role, x);
  call.require_axes(role, x, 4);
}

/// Checks q, k and v against each other. The mask's limits are clamped here, so that no kernel has
/// to handle a limit outside its tensors.
op::AttentionBlock use_block(Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                             AttentionOptions options) {
  require_float_4d(call, "q", q);
  require_float_4d(call, "k", k);
  call.require_type("k", k, {q.dtype(), {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}});
  call.require_type("v", v, k.type());
  call.require(k.dim(2) > 0 && q.dim(2) % k.dim(2) == 0,
               "k has {} heads, which must divide the {} heads of q", k.dim(2), q.dim(2));
  options.mask.first_query = std::clamp<std::int64_t>(options.mask.first_query, 0, q.dim(1));
  options.mask.key_limit = std::clamp<std::int64_t>(options.mask.key_limit, 0, k.dim(1));
  return {options, call.use(q), call.use(k), call.use(v)};
}

op::SoftmaxState use_state(Call& call, const AttentionState& state) {
  return {call.use(state.weighted_values), call.use(state.max), call.use(state.sum)};
}

/// Checks that the state's shapes match the queries `q`.
void require_state(const Call& call, const AttentionState& state, const Tensor& q) {
  call.require_type("the state's weighted_values", state.weighted_values, in_float32(q));
  call.require_type("the state's max", state.max, statistic_type(q));
  call.require_type("the state's sum", state.sum, statistic_type(q));
}

}  // namespace

float default_softmax_scale(std::int64_t head_dim) {
  return static_cast<float>(1 / std::sqrt(head_dim));
}

// NOLINTBEGIN(performance-unnecessary-value-param): an accumulator taken by value can be reused.

AttentionState attend(const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options, AttentionState state, Site site) {
  Call call("attend", q, site);
  op::AttentionBlock block = use_block(call, q, k, v, options);
  if (state.weighted_values || state.max || state.sum) require_state(call, state, q);
  // Each output reuses the old state's memory if the caller moved the state in.
  AttentionState after{call.allocate(in_float32(q), state.weighted_values),
                       call.allocate(statistic_type(q), state.max),
                       call.allocate(statistic_type(q), state.sum)};
  call.submit(op::Attend{std::move(block), use_state(call, state), use_state(call, after)});
  return after;
}

AttentionGradients attend_backward(const AttentionQueries& queries, const Tensor& k,
                                   const Tensor& v, const AttentionOptions& options, Tensor dq,
                                   Site site) {
  const Tensor& q = queries.q;
  Call call("attend_backward", q, site);
  op::AttentionBlock block = use_block(call, q, k, v, options);
  call.require_type("dout", queries.dout, q.type());
  call.require_type("softmax_lse", queries.softmax_lse, statistic_type(q));
  call.require_type("delta", queries.delta, statistic_type(q));
  if (dq) call.require_type("dq", dq, in_float32(q));
  AttentionGradients grads{call.allocate(in_float32(q), dq), call.allocate(in_float32(k)),
                           call.allocate(in_float32(v))};
  call.submit(op::AttendBackward{std::move(block), call.use(queries.dout),
                                 call.use(queries.softmax_lse), call.use(queries.delta),
                                 call.use(dq), call.use(grads.dq), call.use(grads.dk),
                                 call.use(grads.dv)});
  return grads;
}

// NOLINTEND(performance-unnecessary-value-param)

AttentionResult finish_attention(const AttentionState& state, DType dtype, Site site) {
  const Tensor& values = state.weighted_values;
  Call call("finish_attention", values, site);
  require_float_4d(call, "the state's weighted_values", values);
  require_state(call, state, values);
  call.require_float_result(dtype);
  AttentionResult result{call.allocate({dtype, values.shape()}),
                         call.allocate(statistic_type(values))};
  call.submit(op::FinishAttention{use_state(call, state), call.use(result.out),
                                  call.use(result.softmax_lse)});
  return result;
}

Tensor attention_delta(const Tensor& dout, const Tensor& out, Site site) {
  Call call("attention_delta", dout, site);
  require_float_4d(call, "dout", dout);
  call.require_float("out", out, dout.shape());
  Tensor delta = call.allocate(statistic_type(dout));
  call.submit(op::AttentionDelta{call.use(dout), call.use(out), call.use(delta)});
  return delta;
}

}  // namespace twinrank
