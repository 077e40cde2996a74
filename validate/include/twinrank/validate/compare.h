#pragma once

// Bitwise comparison and hashing of each rank's named tensors, in memory.

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank::validate {

/// How one rank's tensor differs between two runs, called left and right.
struct Difference {
  int rank = 0;
  std::string name;
  /// Absent on a side that has no such tensor.
  std::optional<TensorType> left_type;
  std::optional<TensorType> right_type;

  // The remaining fields are set only if the two types are equal.

  std::int64_t differing_elements = 0;
  std::vector<std::int64_t> first_index;
  /// The elements at `first_index`, with their bits: "0.5 (0x3f000000)".
  std::string left_value;
  std::string right_value;
};

/// Lists the tensors whose bits differ, ordered by rank and name. Each side has one entry for each
/// rank. A rank that one side lacks counts as holding no tensors.
std::vector<Difference> compare(std::span<const Arrays> left, std::span<const Arrays> right);

/// The names of the tensors that at least one rank has.
std::set<std::string> tensor_names(std::span<const Arrays> ranks);

/// Describes the difference in one line. `left` and `right` are the names of the two sides.
std::string describe(const Difference& difference, std::string_view left, std::string_view right);

/// 32 hexadecimal digits that depend on every rank, name, type, shape and bit. The hash is XXH3,
/// which guards against accidents and not against forgery.
std::string digest(std::span<const Arrays> ranks);

}  // namespace twinrank::validate
