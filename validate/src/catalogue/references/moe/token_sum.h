#pragma once

// The error of adding up one element of a token's results, in the forward or the backward pass.

#include <cstdint>

#include "catalogue/references/request.h"

namespace twinrank::validate::references {

class TokenSum {
 public:
  /// An empty sum. Throws InputError if the dispatcher's nodes do not divide the group.
  explicit TokenSum(const Request& request);

  /// Adds an expert's term. The experts must come in ascending order.
  void add_routed(std::int64_t expert, Noisy term);
  /// Adds a term that the token's own rank computes.
  void add_local(Noisy term) { sum_.add(term); }
  /// Each expert, routed or shared, may be added in `additions_each` steps.
  Noisy result(double additions_each) const;

 private:
  /// The sums that `dispatcher=deepep` sends as messages: one from each rank, or from each node.
  struct Stage {
    void add(std::int64_t expert, double term);
    double variance() const { return finished_variance + roundoff.variance_at(partial_sum); }

    Roundoff roundoff;
    std::int64_t experts_per_sender = 1;
    std::int64_t sender = 0;
    double partial_sum = 0;
    double finished_variance = 0;
  };

  Sum sum_;
  /// The roundings of one addition for each expert.
  Roundoff additions_;
  Stage ranks_;
  Stage nodes_;
};

}  // namespace twinrank::validate::references
