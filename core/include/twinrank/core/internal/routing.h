#pragma once

// The general forms of the operations in routing.h: any router, and *sparse* placements, in which a
// choice may have no row on this rank. Such a choice has the position kNoRow.

#include <cstdint>

#include "twinrank/core/internal/routing_steps.h"
#include "twinrank/core/routing.h"

namespace twinrank::internal {

/// Like `route`. `Routing::probabilities` gets the scores, and `Routing::weights` is renormalised
/// and scaled as the settings say. The optional `selection_bias` [experts] affects only the choice.
Routing route_with(const RouterSettings& settings, const Tensor& logits,
                   const Tensor& selection_bias, std::int64_t top_k, Site site = Site::current());

/// `routing` must come from `route_with`, with the same settings.
Tensor route_backward_with(const RouterSettings& settings, const Routing& routing,
                           const Tensor& grad_weights, Site site = Site::current());

/// Like `place_by_key` for `experts` [tokens, top_k], but gives a token one row for each
/// destination that holds any of its experts. The row goes to the best choice in that destination.
Placement place_sparse(const Tensor& experts, const Destinations& destinations,
                       Site site = Site::current());

/// Like `dispatch`. `row_count` must be the sum of the placement's counts.
Tensor dispatch_sparse(const Tensor& tokens, const Tensor& positions, std::int64_t row_count,
                       Site site = Site::current());

/// Like `combine`, and skips the choices that have no row.
Tensor combine_sparse(const Tensor& rows, const Tensor& positions, const Tensor& weights,
                      DType dtype, Site site = Site::current());

/// Like `combine_backward`. The weight of a choice that has no row gets a gradient of 0.
CombineGradients combine_sparse_backward(const Tensor& grad_out, const Tensor& rows,
                                         const Tensor& positions, const Tensor& weights,
                                         Site site = Site::current());

}  // namespace twinrank::internal
