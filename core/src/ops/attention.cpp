// Checks the operands of the attention operations, and queues them. attention.h has the contracts.

#include "twinrank/core/attention.h"

#include <cmath>
#include <utility>

#include "engine/call.h"
#include "twinrank/core/internal/attention_ops.h"

namespace twinrank {
namespace {

using internal::Call;

TensorType in_float32(const Tensor& x) { return {DType::float32, x.shape()}; }

/// The type of a softmax statistic for queries of the shape `q`: float32 [batch, heads, queries].
TensorType statistic_type(const Shape& q) { return {DType::float32, {q[0], q[2], q[1]}}; }

void require_float_4d(const Call& call, std::string_view role, const Tensor& x) {
  call.require_float(role, x);
  call.require_axes(role, x, 4);
}

/// The output has the shape of `q`, but the last axis of `v`.
Shape output_shape(const Tensor& q, const Tensor& v) { return q.shape().with(3, v.dim(3)); }

/// Checks q, k and v against each other. The mask is cut to the tensors and trimmed here, so that
/// no kernel has to handle a range outside its tensors.
op::AttentionBlock use_block(Call& call, internal::AttentionSpec spec, const Tensor& q,
                             const Tensor& k, const Tensor& v) {
  require_float_4d(call, "q", q);
  require_float_4d(call, "k", k);
  require_float_4d(call, "v", v);
  call.require_type("k", k, {q.dtype(), {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}});
  call.require_type("v", v, {q.dtype(), k.shape().with(3, v.dim(3))});
  call.require(k.dim(2) > 0 && q.dim(2) % k.dim(2) == 0,
               "k has {} heads, which must divide the {} heads of q", k.dim(2), q.dim(2));
  spec.mask.queries = spec.mask.queries.within({0, q.dim(1)});
  spec.mask.keys = spec.mask.keys.within({0, k.dim(1)});
  spec.mask = spec.mask.trimmed();
  return {std::move(spec), call.use(q), call.use(k), call.use(v)};
}

op::SoftmaxState use_state(Call& call, const AttentionState& state) {
  return {call.use(state.weighted_values), call.use(state.max), call.use(state.sum)};
}

/// Checks that the state's shapes match an output of the shape `out`.
void require_state(const Call& call, const AttentionState& state, const Shape& out) {
  call.require_type("the state's weighted_values", state.weighted_values, {DType::float32, out});
  call.require_type("the state's max", state.max, statistic_type(out));
  call.require_type("the state's sum", state.sum, statistic_type(out));
}

}  // namespace

namespace internal {

AttentionSpec AttentionSpec::of(const AttentionOptions& options) {
  return {.mask = {.queries = {options.mask.first_query, kUnlimitedTokens},
                   .keys = {0, options.mask.key_limit},
                   .causal = options.mask.causal},
          .scores = ScoreFunction::of(options.scale)};
}

// NOLINTBEGIN(performance-unnecessary-value-param): an accumulator taken by value can be reused.

AttentionState attend_as(const AttentionSpec& spec, const Tensor& q, const Tensor& k,
                         const Tensor& v, AttentionState state, Site site) {
  Call call("attend", q, site);
  op::AttentionBlock block = use_block(call, spec, q, k, v);
  const Shape out = output_shape(q, v);
  if (state.weighted_values || state.max || state.sum) require_state(call, state, out);
  // Each output reuses the old state's memory if the caller moved the state in.
  AttentionState after{call.allocate({DType::float32, out}, state.weighted_values),
                       call.allocate(statistic_type(out), state.max),
                       call.allocate(statistic_type(out), state.sum)};
  call.submit(op::Attend{std::move(block), use_state(call, state), use_state(call, after)});
  return after;
}

AttentionGradients attend_backward_as(const AttentionSpec& spec, const AttentionQueries& queries,
                                      const Tensor& k, const Tensor& v, Tensor dq, Site site) {
  const Tensor& q = queries.q;
  Call call("attend_backward", q, site);
  op::AttentionBlock block = use_block(call, spec, q, k, v);
  call.require_type("dout", queries.dout, {q.dtype(), output_shape(q, v)});
  call.require_type("softmax_lse", queries.softmax_lse, statistic_type(q.shape()));
  call.require_type("delta", queries.delta, statistic_type(q.shape()));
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

AttentionResult finish_with_sinks(const AttentionState& state, const Tensor& sinks, DType dtype,
                                  Site site) {
  const Tensor& values = state.weighted_values;
  Call call("finish_attention", values, site);
  require_float_4d(call, "the state's weighted_values", values);
  require_state(call, state, values.shape());
  if (sinks) call.require_float("sinks", sinks, {values.dim(2)});
  call.require_float_result(dtype);
  AttentionResult result{call.allocate({dtype, values.shape()}),
                         call.allocate(statistic_type(values.shape()))};
  call.submit(op::FinishAttention{use_state(call, state), call.use(sinks), call.use(result.out),
                                  call.use(result.softmax_lse)});
  return result;
}

Tensor sinks_backward(const Tensor& sinks, const AttentionQueries& queries, Site site) {
  Call call("sinks_backward", sinks, site);
  require_float_4d(call, "q", queries.q);
  call.require_float("sinks", sinks, {queries.q.dim(2)});
  call.require_type("softmax_lse", queries.softmax_lse, statistic_type(queries.q.shape()));
  call.require_type("delta", queries.delta, statistic_type(queries.q.shape()));
  Tensor grad_sinks = call.allocate(sinks.type());
  call.submit(op::SinksBackward{call.use(sinks), call.use(queries.softmax_lse),
                                call.use(queries.delta), call.use(grad_sinks)});
  return grad_sinks;
}

}  // namespace internal

float default_softmax_scale(std::int64_t head_dim) {
  return static_cast<float>(1 / std::sqrt(head_dim));
}

AttentionState attend(const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options, AttentionState state, Site site) {
  return internal::attend_as(internal::AttentionSpec::of(options), q, k, v, std::move(state), site);
}

AttentionGradients attend_backward(const AttentionQueries& queries, const Tensor& k,
                                   const Tensor& v, const AttentionOptions& options, Tensor dq,
                                   Site site) {
  return internal::attend_backward_as(internal::AttentionSpec::of(options), queries, k, v,
                                      std::move(dq), site);
}

AttentionResult finish_attention(const AttentionState& state, DType dtype, Site site) {
  return internal::finish_with_sinks(state, /*sinks=*/{}, dtype, site);
}

Tensor attention_delta(const Tensor& dout, const Tensor& out, Site site) {
  Call call("attention_delta", dout, site);
  require_float_4d(call, "dout", dout);
  call.require_float("out", out, dout.shape());
  Tensor delta = call.allocate(statistic_type(dout.shape()));
  call.submit(op::AttentionDelta{call.use(dout), call.use(out), call.use(delta)});
  return delta;
}

}  // namespace twinrank
