#pragma once

// What the forward and the backward pass of the float64 reference share: how they cut the queries
// into blocks, and the errors of their sums. Each value is a Noisy, which also holds the variance
// of the rounding error that correct code has. `precision.at(place)` is one rounding if the user
// has declared that the code rounds at that place, and otherwise no error. The "narrow" type is the
// one that such places round to.

#include <algorithm>

#include "catalogue/references/attention_head.h"

namespace twinrank::validate::references {

/// A block's tiles and its rows of Q then take about as much memory as a core's L2 cache has.
constexpr std::int64_t kBlockQueries = 192;

inline Positions block_of(Positions queries, std::int64_t index, std::int64_t size) {
  return queries.subspan(index * size, std::min(size, std::ssize(queries) - (index * size)));
}

/// A weight's own variance, plus what the summation adds for the term's square.
inline double variance_as_term(Noisy weight, const SumError& error) {
  return weight.variance + (square(weight.value) * error.variance_per_squared_term());
}

/// Adds the part of the error that depends on the complete sum.
inline Noisy finished(Noisy sum, const SumError& error) {
  return sum + Noisy{0, error.variance_for(sum.value)};
}

/// A ring that merges in the narrow type computes out += weight (block - out) at every step. The
/// three operations count as two roundings of the running result, since the weight is below 1.
inline Roundoff ring_merge_roundoff(const AttentionSettings& settings) {
  return settings.precision.at(Rounding::Place::merges) *
         (2 * static_cast<double>(settings.ring_size));
}

}  // namespace twinrank::validate::references
