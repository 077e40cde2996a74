#pragma once

#include <cstdint>
#include <string_view>

#include "twinrank/core/array.h"

namespace twinrank::internal {

/// Numbers that are the same with every compiler and library, which <random>'s distributions are
/// not. The generator is Steele, Lea and Flood's SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  /// One stream of many, so that adding a tensor or a rank leaves the others' values alone.
  Random(std::uint64_t seed, std::string_view name, std::int64_t owner);

  std::uint64_t next();
  /// In [0, limit), for limits far below 2^64.
  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(limit));
  }
  /// Bell-shaped, with mean 0 and variance 1: a sum of four uniform numbers.
  float bell();

  /// Floating values from `bell`, times `deviation`.
  Array array(const TensorType& type, float deviation = 1);

 private:
  std::uint64_t state_;
};

}  // namespace twinrank::internal
