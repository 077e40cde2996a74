#pragma once

// Each of these looks for one pattern among the errors of a wrong output.

#include <optional>
#include <span>

#include "assess/layout.h"
#include "assess/shard.h"

namespace twinrank::validate {

/// Consecutive elements along the last axis. A vector's rows are its elements.
struct Row {
  const Shard* shard = nullptr;
  std::int64_t first = 0;
  std::int64_t length = 1;

  template <typename Test>
  bool all_of(const Test& test) const {
    for (std::int64_t i = first; i < first + length; ++i) {
      if (!test(i)) return false;
    }
    return true;
  }
  bool is_wrong() const {
    return !all_of([&](std::int64_t i) { return !shard->is_wrong(i); });
  }
  Location location() const { return shard->location_of(first); }
};

inline std::int64_t row_length_of(const Shard& shard) {
  return shard.shape().axes() < 2 ? 1 : std::max<std::int64_t>(1, shard.shape()[-1]);
}

/// The rows are wrong, finite and not all zeros.
std::optional<Finding> find_scaling(std::span<const Row> rows, const Layout& layout);
std::vector<Finding> find_misplacement(std::span<const Row> rows, const Shards& shards);

/// Every pattern but low precision, which takes another reference to tell.
std::vector<Finding> find_patterns(const Shards& shards, const Layout& layout);

/// Whether the errors are small, widespread and unrelated to the values, as rounding's are.
bool looks_like_noise(const Shards& shards);

}  // namespace twinrank::validate
