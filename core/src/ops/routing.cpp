// Checks the operands of the MoE routing operations, and queues them. routing.h has the contracts.

#include "twinrank/core/routing.h"

#include <limits>

#include "engine/call.h"

namespace twinrank {
namespace {

using internal::Call;

/// Keys and expert indices are stored as int32.
constexpr std::int64_t kMaxKeys = std::numeric_limits<std::int32_t>::max();

/// Requires a 2-D tensor of exactly this dtype.
void require_matrix(const Call& call, std::string_view role, const Tensor& x, DType dtype) {
  call.require_axes(role, x, 2);
  call.require_type(role, x, {dtype, x.shape()});
}

/// Checks the operands that `combine` and `combine_backward` share. Returns [tokens, hidden].
Shape combined_shape(const Call& call, const Tensor& rows, const Tensor& positions) {
  call.require_float("rows", rows);
  call.require_axes("rows", rows, 2);
  require_matrix(call, "positions", positions, DType::int64);
  call.require(rows.dim(0) == positions.shape().elements(),
               "rows is {}, but must have a row for each element of positions, {}", rows.type(),
               positions.type());
  return {positions.dim(0), rows.dim(1)};
}

}  // namespace

Routing route(const Tensor& logits, std::int64_t top_k, Site site) {
  Call call("route", logits, site);
  require_matrix(call, "logits", logits, DType::float32);
  call.require(logits.dim(1) <= kMaxKeys, "{} experts do not fit in int32", logits.dim(1));
  call.require(top_k >= 1 && top_k <= logits.dim(1),
               "top_k is {}; use 1 to {}, the number of experts", top_k, logits.dim(1));
  const Shape choices{logits.dim(0), top_k};
  Routing routing{call.allocate(logits.type()), call.allocate({DType::int32, choices}),
                  call.allocate({DType::float32, choices})};
  call.submit(op::Route{call.use(logits), call.use(routing.probabilities),
                        call.use(routing.experts), call.use(routing.weights)});
  return routing;
}

Tensor route_backward(const Routing& routing, const Tensor& grad_weights, Site site) {
  Call call("route_backward", routing.probabilities, site);
  require_matrix(call, "probabilities", routing.probabilities, DType::float32);
  require_matrix(call, "grad_weights", grad_weights, DType::float32);
  const Shape choices{routing.probabilities.dim(0), grad_weights.dim(1)};
  call.require_type("experts", routing.experts, {DType::int32, choices});
  call.require_type("grad_weights", grad_weights, {DType::float32, choices});
  Tensor grad_logits = call.allocate(routing.probabilities.type());
  call.submit(op::RouteBackward{call.use(routing.probabilities), call.use(routing.experts),
                                call.use(grad_weights), call.use(grad_logits)});
  return grad_logits;
}

Placement place_by_key(const Tensor& keys, std::int64_t key_count, Site site) {
  Call call("place_by_key", keys, site);
  call.require_type("keys", keys, {DType::int32, keys.shape()});
  call.require(key_count >= 0 && key_count <= kMaxKeys, "key_count is {}; use 0 to {}", key_count,
               kMaxKeys);
  Placement placement{call.allocate({DType::int64, keys.shape()}),
                      call.allocate({DType::int64, {key_count}})};
  call.submit(
      op::PlaceByKey{call.use(keys), call.use(placement.positions), call.use(placement.counts)});
  return placement;
}

Tensor dispatch(const Tensor& tokens, const Tensor& positions, Site site) {
  Call call("dispatch", tokens, site);
  call.require_axes("tokens", tokens, 2);
  call.require_axes("positions", positions, 2);
  call.require_type("positions", positions, {DType::int64, {tokens.dim(0), positions.dim(1)}});
  Tensor rows = call.allocate({tokens.dtype(), {positions.shape().elements(), tokens.dim(1)}});
  call.submit(op::Dispatch{call.use(tokens), call.use(positions), call.use(rows)});
  return rows;
}

Tensor combine(const Tensor& rows, const Tensor& positions, const Tensor& weights,
               std::optional<DType> dtype, Site site) {
  Call call("combine", rows, site);
  const TensorType type{dtype.value_or(rows.dtype()), combined_shape(call, rows, positions)};
  call.require_float_result(type.dtype);
  if (weights) call.require_type("weights", weights, {DType::float32, positions.shape()});
  Tensor out = call.allocate(type);
  call.submit(op::Combine{call.use(rows), call.use(positions), call.use(weights), call.use(out)});
  return out;
}

CombineGradients combine_backward(const Tensor& grad_out, const Tensor& rows,
                                  const Tensor& positions, const Tensor& weights, Site site) {
  Call call("combine_backward", grad_out, site);
  call.require_float("grad_out", grad_out, combined_shape(call, rows, positions));
  call.require_type("weights", weights, {DType::float32, positions.shape()});
  CombineGradients grads{call.allocate(rows.type()), call.allocate(weights.type())};
  call.submit(op::CombineBackward{call.use(grad_out), call.use(rows), call.use(positions),
                                  call.use(weights), call.use(grads.rows),
                                  call.use(grads.weights)});
  return grads;
}

}  // namespace twinrank
