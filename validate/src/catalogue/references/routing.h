#pragma once

// The reference for an MoE router. When a token's logits nearly tie, rounding can change the top-k,
// and correct code may pick other experts than float64 does. So the reference keeps every plausible
// expert, and infers the actual choice from the output under test.

#include <span>
#include <vector>

#include "catalogue/references/matrix.h"

namespace twinrank::validate::references {

/// An expert that a token is routed to, or could be routed to after rounding.
struct Route {
  /// The factor for this expert's results: 1 if chosen, and otherwise 0. An uncertain route has a
  /// variance of 1, so that the judge accepts the results both with and without this expert.
  Noisy indicator() const { return {is_chosen ? 1.0 : 0.0, is_certain ? 0.0 : 1.0}; }

  std::int64_t expert = 0;
  bool is_chosen = false;
  /// False if the code under test may have decided this route the other way.
  bool is_certain = true;
  /// The token's row in the expert's batch.
  std::int64_t row = 0;
};

/// The softmax of each row. `roundoff` is the rounding of the resulting probabilities.
Matrix softmax(const Matrix& logits, Roundoff roundoff);

/// Returns the token's `top_k` best experts, with exact ties going to the lowest index. They are
/// followed by the experts that the logits' errors or the probabilities' `roundoff` could promote.
std::vector<Route> candidate_routes(const Matrix& logits, std::int64_t token, std::int64_t top_k,
                                    Roundoff roundoff);

/// Decides the uncertain routes so that the chosen `contributions`, one row for each route, add up
/// to the token's `claimed` output. If no choice gives that output, the float64 choice stays.
void resolve_near_tie(std::span<Route> routes, const Matrix& contributions,
                      std::span<const double> claimed);

}  // namespace twinrank::validate::references
