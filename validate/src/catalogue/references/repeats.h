#pragma once

// Finds the equal terms of a sum, which padding, constant tensors and a summed loss give. Equal
// values round alike, so m equal errors have m^2 times the variance of one, and not m times.

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace twinrank::validate::references {

/// A hash of a row or a column. It stays 0 while every value is 0. Two lines that collide count as
/// equal, which can only widen the allowed error.
struct LineHash {
  void add(double value) {
    // Adding 0 turns -0 into +0.
    bits = (bits ^ std::bit_cast<std::uint64_t>(value + 0.0)) * 0x9e3779b97f4a7c15;
    bits ^= bits >> 32;
  }

  std::uint64_t bits = 0;
};

/// The sets of two or more equal lines. Each set lists its indices in rising order.
using Repeats = std::vector<std::vector<std::int64_t>>;

/// Lines of zeros are left out, because adding them rounds nothing.
Repeats repeats_among(std::span<const LineHash> lines);

/// How many lines equal each line, itself included. In a sum, a line's variance counts that often.
std::vector<double> copies_of_each(const Repeats& repeats, std::int64_t lines);

/// The share of all pairs of `terms` terms that are equal, from 0 to 1.
double share_of_equal_pairs(const Repeats& repeats, std::int64_t terms);

}  // namespace twinrank::validate::references
