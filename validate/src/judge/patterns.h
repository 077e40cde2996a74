#pragma once

// Searches the errors of a wrong output for the patterns that typical distributed bugs leave. The
// patterns only explain a verdict and never change it, so their thresholds are heuristics.

#include <algorithm>
#include <optional>
#include <span>

#include "judge/layout.h"
#include "judge/shard.h"

namespace twinrank::validate {

/// The elements along a shard's last axis, from the flat index `first`. In a vector, each element
/// counts as a row.
struct Row {
  const Shard* shard = nullptr;
  std::int64_t first = 0;
  std::int64_t length = 1;

  /// Whether `test(index)` holds for the flat index of every element.
  template <typename Test>
  bool all_of(const Test& test) const {
    for (std::int64_t i = first; i < first + length; ++i) {
      if (!test(i)) return false;
    }
    return true;
  }
  /// Whether any element is wrong.
  bool is_wrong() const {
    return !all_of([&](std::int64_t i) { return !shard->is_wrong(i); });
  }
  Location location() const { return shard->location_of(first); }
};

/// The `Row::length` of every row of the shard, which is one rank's tensor.
inline std::int64_t row_length_of(const Shard& shard) {
  return shard.shape().axes() < 2 ? 1 : std::max<std::int64_t>(1, shard.shape()[-1]);
}

// `find_scaling` and `find_misplacement` take the wrong rows that remain once non-finite rows and
// rows of zeros are explained. `rows` must not be empty.

std::optional<Finding> find_scaling(std::span<const Row> rows, const Layout& layout);
std::vector<Finding> find_misplacement(std::span<const Row> rows, const Shards& shards);

/// Searches for every pattern except low precision, which needs the reference to be run again.
std::vector<Finding> find_patterns(const Shards& shards, const Layout& layout);

/// Whether the errors are small, widespread and unrelated to the values, as rounding errors are.
bool errors_look_like_noise(const Shards& shards);

}  // namespace twinrank::validate
