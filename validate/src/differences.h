#pragma once

#include <functional>
#include <utility>

#include "twinrank/validate/compare.h"

namespace twinrank::validate {

/// Counts the elements that differ between two equal stretches of a tensor of that shape, which
/// begin at `first_element`, and notes the first if none came before.
void add_differences(const Array& left, const Array& right, const Shape& shape,
                     std::int64_t first_element, Difference& difference);

/// Calls `compare_values(left, right, difference)` on tensors of one name and type, and keeps the
/// differences. `Tensor` is anything whose type `type_of` gives.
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
