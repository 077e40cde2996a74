#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "twinrank/core/internal/attention_mask.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {

/// A mask with random rules and positions. Its queries and keys lie close enough together in the
/// sequence that most masks hide some pairs and leave others.
class RandomMask {
 public:
  RandomMask(internal::Random& random, std::int64_t queries, std::int64_t keys)
      : mask_{.queries = {0, queries}, .keys = {0, keys}} {
    const std::int64_t reach = 1 + std::max(queries, keys);
    const auto sometimes = [&](std::int64_t end) {
      return random.below(2) == 0 ? 0 : random.below(end);
    };
    for (internal::Positions* shard : {&mask_.query_positions, &mask_.key_positions}) {
      *shard = {sometimes(reach), sometimes(reach), sometimes(reach)};
    }
    if (random.below(3) == 0) mask_.key_positions = mask_.query_positions;
    mask_.causal = random.below(2) == 0;
    mask_.sliding_window = sometimes(reach);
    document_starts_.resize(sometimes(8));
    for (std::int64_t& start : document_starts_) start = random.below(2 * reach);
    std::ranges::sort(document_starts_);
  }

  /// The result points into this object.
  internal::Mask mask() const {
    internal::Mask mask = mask_;
    mask.documents = {document_starts_.data(), std::ssize(document_starts_)};
    return mask;
  }
  const std::vector<std::int64_t>& document_starts() const { return document_starts_; }

 private:
  internal::Mask mask_;
  std::vector<std::int64_t> document_starts_;
};

}  // namespace twinrank::test
