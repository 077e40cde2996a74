#pragma once

// The parts of a bitwise comparison that `compare` and `compare_files` share.

#include <functional>
#include <utility>

#include "twinrank/validate/compare.h"

namespace twinrank::validate {

/// Adds the differing elements of one block to `difference`, and records the first such element.
/// `left` and `right` hold the block that starts at `first_element` in a tensor of shape `shape`.
void add_differences(const Array& left, const Array& right, const Shape& shape,
                     std::int64_t first_element, Difference& difference);

/// Appends one rank's differences. Tensors are paired by name, and each pair of equal type goes to
/// `compare_values(left, right, difference)`. `type_of` gives a tensor's TensorType.
template <typename Tensor, typename TypeOf, typename CompareValues>
void compare_rank(int rank, const Named<Tensor>& left, const Named<Tensor>& right,
                  const TypeOf& type_of, const CompareValues& compare_values,
                  std::vector<Difference>& differences) {
  Named<Difference> by_name;
  for (const auto& [name, tensor] : left) by_name[name].left_type = std::invoke(type_of, tensor);
  for (const auto& [name, tensor] : right) by_name[name].right_type = std::invoke(type_of, tensor);
  for (auto& [name, difference] : by_name) {
    if (difference.left_type == difference.right_type) {
      compare_values(left.at(name), right.at(name), difference);
      if (difference.differing_elements == 0) continue;
    }
    difference.rank = rank;
    difference.name = name;
    differences.push_back(std::move(difference));
  }
}

}  // namespace twinrank::validate
