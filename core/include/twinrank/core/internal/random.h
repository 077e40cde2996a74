#pragma once

#include <cstdint>
#include <string_view>

#include "twinrank/core/array.h"

namespace twinrank::internal {

/// Random numbers that are the same with every compiler and standard library, which those of
/// <random>'s distributions are not. The generator is Steele, Lea and Flood's SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  /// An independent stream for each tensor name and owner (usually a rank), so that adding a tensor
  /// or a rank does not change the values of the others.
  Random(std::uint64_t seed, std::string_view name, std::int64_t owner);

  std::uint64_t next();
  /// An integer in [0, limit). The modulo bias is negligible for limits far below 2^64.
  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(limit));
  }
  /// Approximately normal, with mean 0 and variance 1: a scaled sum of four uniform numbers.
  float bell();

  /// A floating-point array of `bell` values, scaled to the standard deviation `deviation`.
  Array array(const TensorType& type, float deviation = 1);

 private:
  std::uint64_t state_;
};

}  // namespace twinrank::internal
