#pragma once

// A router's choice of experts, where rounding can turn a near tie either way.

#include <span>
#include <vector>

#include "references/matrix.h"

namespace twinrank::validate::references {

/// An expert that a token goes to, or might.
struct Visit {
  /// Times this, its results count as far as they are known to.
  Noisy presence() const { return {is_chosen ? 1.0 : 0.0, is_settled ? 0.0 : 1.0}; }

  std::int64_t expert = 0;
  bool is_chosen = false;
  /// False while another expert might stand in its place.
  bool is_settled = true;
  /// The token's row among all that visit the expert.
  std::int64_t row = 0;
};

/// Of each row.
Matrix softmax(const Matrix& logits, Roundoff roundoff);

/// The `top_k` best, ties going to the lowest index, and then any that are as good to within the
/// error of the logits and the probabilities' `roundoff`.
std::vector<Visit> visits_of(const Matrix& logits, std::int64_t token, std::int64_t top_k,
                             Roundoff roundoff);

/// Chooses among the unsettled visits as the code under test must have, to get the `claimed` row
/// from their `contributions`, a row each. If no choice gives that row, the first choice stands.
void settle(std::span<Visit> visits, const Matrix& contributions, std::span<const double> claimed);

}  // namespace twinrank::validate::references
