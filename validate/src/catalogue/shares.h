#pragma once

// Each rank may hold a "share" of a replicated weight's gradient, of which only the sum over the
// group matters. Correct code may divide that sum among the ranks in any way.

#include <span>
#include <vector>

#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// The arguments of the judge, in which every rank has its group's sum in place of its share.
struct SummedShares {
  std::vector<Array> stored;
  std::vector<Expected> expected;
};

/// A group is `group_size` consecutive ranks, whose shares have the same shape.
SummedShares sum_shares(std::span<const Array> stored, std::span<const Expected> expected,
                        std::size_t group_size);

}  // namespace twinrank::validate
