#include "twinrank/validate/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

std::uint64_t bits_at(const Array& array, std::int64_t index) {
  const std::int64_t size_bytes = element_bytes(array.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, &array.bytes()[index * size_bytes], size_bytes);
  return bits;
}

std::string value_text(const Array& array, std::int64_t index) {
  if (is_integer(array.dtype())) return fmt::to_string(array.integer_at(index));
  const double number = array.number_at(index);
  return fmt::format("{} (0x{:0{}x})",
                     array.dtype() == DType::float64 ? fmt::to_string(number)
                                                     : fmt::to_string(static_cast<float>(number)),
                     bits_at(array, index), 2 * element_bytes(array.dtype()));
}

std::vector<std::int64_t> coordinates(const Shape& shape, std::int64_t index) {
  std::vector<std::int64_t> place(shape.axes());
  for (int axis = shape.axes() - 1; axis >= 0; index /= shape[axis--]) {
    place[axis] = index % shape[axis];
  }
  return place;
}

void locate(const Array& left, const Array& right, Difference& difference) {
  for (std::int64_t i = 0, count = left.shape().elements(); i < count; ++i) {
    if (bits_at(left, i) == bits_at(right, i) || difference.differing_elements++ > 0) continue;
    difference.first_index = coordinates(left.shape(), i);
    difference.left_value = value_text(left, i);
    difference.right_value = value_text(right, i);
  }
}

void compare_rank(int rank, const Arrays& left, const Arrays& right,
                  std::vector<Difference>& differences) {
  for (const std::string& name : tensor_names(std::array{left, right})) {
    Difference difference{rank, name};
    if (left.contains(name)) difference.left_type = left.at(name).type();
    if (right.contains(name)) difference.right_type = right.at(name).type();
    if (difference.left_type == difference.right_type) {
      if (left.at(name) == right.at(name)) continue;
      locate(left.at(name), right.at(name), difference);
    }
    differences.push_back(std::move(difference));
  }
}

std::string type_text(const std::optional<TensorType>& type) {
  return type ? to_string(*type) : "missing";
}

}  // namespace

std::vector<Difference> compare(std::span<const Arrays> left, std::span<const Arrays> right) {
  const Arrays none;
  std::vector<Difference> differences;
  for (int rank = 0; rank < std::max(std::ssize(left), std::ssize(right)); ++rank) {
    compare_rank(rank, rank < std::ssize(left) ? left[rank] : none,
                 rank < std::ssize(right) ? right[rank] : none, differences);
  }
  return differences;
}

std::set<std::string> tensor_names(std::span<const Arrays> ranks) {
  std::set<std::string> names;
  for (const Arrays& arrays : ranks) {
    for (const auto& [name, array] : arrays) names.insert(name);
  }
  return names;
}

std::string describe(const Difference& difference, std::string_view left, std::string_view right) {
  const std::string place =
      fmt::format("rank {}: {}", difference.rank, internal::in_quotes(difference.name));
  if (!difference.left_type || difference.left_type != difference.right_type) {
    return fmt::format("{} is {} in {} and {} in {}", place, type_text(difference.left_type), left,
                       type_text(difference.right_type), right);
  }
  return fmt::format("{} differs in {} of {} elements, first at [{}]: {} in {} and {} in {}", place,
                     difference.differing_elements, difference.left_type->shape.elements(),
                     fmt::join(difference.first_index, ", "), difference.left_value, left,
                     difference.right_value, right);
}

}  // namespace twinrank::validate
