// Compares two runs' tensors bit for bit, in memory, and describes each difference in words.

#include "twinrank/validate/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "judge/differences.h"
#include "judge/elements.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::validate {
namespace {

/// The unsigned integer type of 1, 2, 4 or 8 bytes. log2(kBytes) indexes the list of types.
template <std::size_t kBytes>
using UnsignedOfSize =
    std::tuple_element_t<std::countr_zero(kBytes),
                         std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>>;

/// Counts the elements whose bits differ. Comparing integers lets the compiler vectorise the loop.
std::int64_t count_differences(const Array& left, const Array& right) {
  return internal::visit_dtype(left.dtype(), [&]<typename Format>(Format) {
    using Bits = UnsignedOfSize<Format::kRow.size_bytes>;
    static_assert(sizeof(Bits) == Format::kRow.size_bytes);
    const auto* left_bits = reinterpret_cast<const Bits*>(left.bytes().data());
    const auto* right_bits = reinterpret_cast<const Bits*>(right.bytes().data());
    std::int64_t count = 0;
    for (std::int64_t i = 0, size = left.shape().elements(); i < size; ++i)
      count += left_bits[i] != right_bits[i] ? 1 : 0;
    return count;
  });
}

std::string type_text(const std::optional<TensorType>& type) {
  return type ? to_string(*type) : "missing";
}

}  // namespace

void add_differences(const Array& left, const Array& right, const Shape& shape,
                     std::int64_t first_element, Difference& difference) {
  if (left == right) return;
  const std::int64_t size_bytes = element_bytes(left.dtype());
  if (difference.differing_elements == 0) {
    const std::int64_t first_differing_byte =
        std::ranges::mismatch(left.bytes(), right.bytes()).in1 - left.bytes().begin();
    const std::int64_t index = first_differing_byte / size_bytes;
    difference.first_index = coordinates(shape, first_element + index);
    difference.left_value = text_with_bits(left, index);
    difference.right_value = text_with_bits(right, index);
  }
  difference.differing_elements += count_differences(left, right);
}

std::vector<Difference> compare(std::span<const Arrays> left, std::span<const Arrays> right) {
  const auto compare_values = [](const Array& a, const Array& b, Difference& difference) {
    add_differences(a, b, a.shape(), /*first_element=*/0, difference);
  };
  const Arrays none;
  std::vector<Difference> differences;
  for (int rank = 0; rank < std::max(std::ssize(left), std::ssize(right)); ++rank) {
    compare_rank(rank, rank < std::ssize(left) ? left[rank] : none,
                 rank < std::ssize(right) ? right[rank] : none, &Array::type, compare_values,
                 differences);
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
