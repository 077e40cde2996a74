// Checks the operands of the MoE routing operations, and queues them. routing.h and
// internal/routing.h have the contracts.

#include "twinrank/core/routing.h"

#include <cmath>
#include <limits>

#include "engine/call.h"
#include "twinrank/core/internal/routing.h"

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

void require_groups(const Call& call, const internal::RouterSettings& settings,
                    std::int64_t experts, std::int64_t top_k) {
  const std::int64_t groups = settings.n_group;
  call.require(groups >= 1 && experts % groups == 0,
               "n_group is {}; use a divisor of the {} experts", groups, experts);
  call.require(settings.topk_group >= 1 && settings.topk_group <= groups,
               "topk_group is {}; use 1 to {}, the number of groups", settings.topk_group, groups);
  const std::int64_t allowed = experts / groups * settings.topk_group;
  call.require(top_k <= allowed,
               "top_k is {}, but the best {} of {} groups hold only {} experts; raise topk_group",
               top_k, settings.topk_group, groups, allowed);
}

Placement submit_placement(Call& call, bool sparse, const Tensor& keys,
                           const internal::Destinations& destinations) {
  call.require_type("keys", keys, {DType::int32, keys.shape()});
  call.require(destinations.count >= 0 && destinations.count <= kMaxKeys,
               "key_count is {}; use 0 to {}", destinations.count, kMaxKeys);
  Placement placement{call.allocate({DType::int64, keys.shape()}),
                      call.allocate({DType::int64, {destinations.count}})};
  call.submit(op::PlaceByKey{sparse, destinations, call.use(keys), call.use(placement.positions),
                             call.use(placement.counts)});
  return placement;
}

/// Only a sparse dispatch has a `row_count`. Any other makes a row for each position.
Tensor submit_dispatch(const Tensor& tokens, const Tensor& positions,
                       std::optional<std::int64_t> row_count, Site site) {
  Call call("dispatch", tokens, site);
  call.require_axes("tokens", tokens, 2);
  call.require_axes("positions", positions, 2);
  call.require_type("positions", positions, {DType::int64, {tokens.dim(0), positions.dim(1)}});
  Tensor rows = call.allocate(
      {tokens.dtype(), {row_count.value_or(positions.shape().elements()), tokens.dim(1)}});
  call.submit(
      op::Dispatch{row_count.has_value(), call.use(tokens), call.use(positions), call.use(rows)});
  return rows;
}

/// Checks the operands that `combine` and `combine_backward` share. Returns [tokens, hidden].
Shape combined_shape(const Call& call, bool sparse, const Tensor& rows, const Tensor& positions) {
  call.require_float("rows", rows);
  call.require_axes("rows", rows, 2);
  require_matrix(call, "positions", positions, DType::int64);
  call.require(sparse || rows.dim(0) == positions.shape().elements(),
               "rows is {}, but must have a row for each element of positions, {}", rows.type(),
               positions.type());
  return {positions.dim(0), rows.dim(1)};
}

Tensor submit_combine(bool sparse, const Tensor& rows, const Tensor& positions,
                      const Tensor& weights, std::optional<DType> dtype, Site site) {
  Call call("combine", rows, site);
  const TensorType type{dtype.value_or(rows.dtype()),
                        combined_shape(call, sparse, rows, positions)};
  call.require_float_result(type.dtype);
  if (weights) call.require_type("weights", weights, {DType::float32, positions.shape()});
  Tensor out = call.allocate(type);
  call.submit(
      op::Combine{sparse, call.use(rows), call.use(positions), call.use(weights), call.use(out)});
  return out;
}

CombineGradients submit_combine_backward(bool sparse, const Tensor& grad_out, const Tensor& rows,
                                         const Tensor& positions, const Tensor& weights,
                                         Site site) {
  Call call("combine_backward", grad_out, site);
  call.require_float("grad_out", grad_out, combined_shape(call, sparse, rows, positions));
  call.require_type("weights", weights, {DType::float32, positions.shape()});
  CombineGradients grads{call.allocate(rows.type()), call.allocate(weights.type())};
  call.submit(op::CombineBackward{sparse, call.use(grad_out), call.use(rows), call.use(positions),
                                  call.use(weights), call.use(grads.rows),
                                  call.use(grads.weights)});
  return grads;
}

}  // namespace

Routing route(const Tensor& logits, std::int64_t top_k, Site site) {
  return internal::route_with({}, logits, /*selection_bias=*/{}, top_k, site);
}

Tensor route_backward(const Routing& routing, const Tensor& grad_weights, Site site) {
  return internal::route_backward_with({}, routing, grad_weights, site);
}

Placement place_by_key(const Tensor& keys, std::int64_t key_count, Site site) {
  Call call("place_by_key", keys, site);
  return submit_placement(call, /*sparse=*/false, keys, {.count = key_count});
}

Tensor dispatch(const Tensor& tokens, const Tensor& positions, Site site) {
  return submit_dispatch(tokens, positions, /*row_count=*/std::nullopt, site);
}

Tensor combine(const Tensor& rows, const Tensor& positions, const Tensor& weights,
               std::optional<DType> dtype, Site site) {
  return submit_combine(/*sparse=*/false, rows, positions, weights, dtype, site);
}

CombineGradients combine_backward(const Tensor& grad_out, const Tensor& rows,
                                  const Tensor& positions, const Tensor& weights, Site site) {
  return submit_combine_backward(/*sparse=*/false, grad_out, rows, positions, weights, site);
}

namespace internal {

Routing route_with(const RouterSettings& settings, const Tensor& logits,
                   const Tensor& selection_bias, std::int64_t top_k, Site site) {
  Call call("route", logits, site);
  require_matrix(call, "logits", logits, DType::float32);
  const std::int64_t experts = logits.dim(1);
  call.require(experts <= kMaxKeys, "{} experts do not fit in int32", experts);
  call.require(top_k >= 1 && top_k <= experts, "top_k is {}; use 1 to {}, the number of experts",
               top_k, experts);
  require_groups(call, settings, experts, top_k);
  call.require(std::isfinite(settings.routed_scaling_factor),
               "routed_scaling_factor is {}; use a finite number", settings.routed_scaling_factor);
  if (selection_bias) call.require_float("the selection bias", selection_bias, {experts});
  const Shape choices{logits.dim(0), top_k};
  Routing routing{call.allocate(logits.type()), call.allocate({DType::int32, choices}),
                  call.allocate({DType::float32, choices})};
  call.submit(op::Route{settings, call.use(logits), call.use(selection_bias),
                        call.use(routing.probabilities), call.use(routing.experts),
                        call.use(routing.weights)});
  return routing;
}

Tensor route_backward_with(const RouterSettings& settings, const Routing& routing,
                           const Tensor& grad_weights, Site site) {
  Call call("route_backward", routing.probabilities, site);
  require_matrix(call, "probabilities", routing.probabilities, DType::float32);
  require_matrix(call, "grad_weights", grad_weights, DType::float32);
  const Shape choices{routing.probabilities.dim(0), grad_weights.dim(1)};
  call.require_type("experts", routing.experts, {DType::int32, choices});
  call.require_type("grad_weights", grad_weights, {DType::float32, choices});
  Tensor grad_logits = call.allocate(routing.probabilities.type());
  call.submit(op::RouteBackward{settings, call.use(routing.probabilities),
                                call.use(routing.experts), call.use(grad_weights),
                                call.use(grad_logits)});
  return grad_logits;
}

Placement place_sparse(const Tensor& experts, const Destinations& destinations, Site site) {
  Call call("place_by_key", experts, site);
  call.require_axes("experts", experts, 2);
  return submit_placement(call, /*sparse=*/true, experts, destinations);
}

Tensor dispatch_sparse(const Tensor& tokens, const Tensor& positions, std::int64_t row_count,
                       Site site) {
  return submit_dispatch(tokens, positions, row_count, site);
}

Tensor combine_sparse(const Tensor& rows, const Tensor& positions, const Tensor& weights,
                      DType dtype, Site site) {
  return submit_combine(/*sparse=*/true, rows, positions, weights, dtype, site);
}

CombineGradients combine_sparse_backward(const Tensor& grad_out, const Tensor& rows,
                                         const Tensor& positions, const Tensor& weights,
                                         Site site) {
  return submit_combine_backward(/*sparse=*/true, grad_out, rows, positions, weights, site);
}

}  // namespace internal
}  // namespace twinrank
