#pragma once

// Which keys a query sees, for the float64 reference. Positions count tokens of the whole sequence.
// This is written apart from the kernels' mask, so that a mistake in either one shows.

#include <cstdint>
#include <vector>

#include "catalogue/references/request.h"

namespace twinrank::validate::references {

/// The consecutive keys [first, end).
struct SeenKeys {
  std::int64_t count() const { return end - first; }
  bool contains(std::int64_t key) const { return first <= key && key < end; }

  std::int64_t first = 0;
  std::int64_t end = 0;
};

struct ReferenceMask {
  /// The mask of one group's inputs. Throws InputError for documents that do not fit the sequence.
  static ReferenceMask of(const Parameters& parameters, RankTensors inputs);

  /// Every query sees itself, and neither end of the range falls as the query rises.
  SeenKeys keys_seen_by(std::int64_t query) const;
  /// The most keys that one query sees, which is also the most queries that see one key.
  std::int64_t most_keys_seen() const;
  bool hides_keys() const { return causal || window > 0 || boundaries.size() > 2; }
  std::int64_t tokens() const { return boundaries.back(); }

  bool causal = false;
  /// 0 stands for no window.
  std::int64_t window = 0;
  /// The start of each document that is not empty, and then the length of the sequence.
  std::vector<std::int64_t> boundaries;
};

}  // namespace twinrank::validate::references
