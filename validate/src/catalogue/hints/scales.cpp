#include "catalogue/hints/scales.h"

#include <fmt/format.h>

#include <array>
#include <utility>

namespace twinrank::validate::hints {
namespace {

/// What code with one mistake takes element `index` of a matrix of scales to be.
struct Misreading {
  const char* name;
  double (*element)(const Array& scales, std::int64_t index);
};

/// The element's index if the matrix of `scales` had this many columns, and were stored transposed.
std::int64_t transposed_index(const Array& scales, std::int64_t index, std::int64_t columns) {
  return (index % columns * (scales.shape().elements() / columns)) + (index / columns);
}

std::int64_t columns_of(const Array& scales) {
  return scales.shape().axes() == 0 ? 1 : scales.shape()[-1];
}

constexpr std::array<Misreading, 5> kMisreadings = {{
    {"transposed (read as column-major, though stored as row-major)",
     [](const Array& scales, std::int64_t i) {
       return scales.number_at(transposed_index(scales, i, columns_of(scales)));
     }},
    {"transposed (read as row-major, though stored as column-major)",
     [](const Array& scales, std::int64_t i) {
       const std::int64_t rows = scales.shape().elements() / columns_of(scales);
       return scales.number_at(transposed_index(scales, i, rows));
     }},
    {"inverted (dividing by it, not multiplying)",
     [](const Array& scales, std::int64_t i) { return 1 / scales.number_at(i); }},
    {"ignored (taken as 1)", [](const Array&, std::int64_t) { return 1.0; }},
    {"cut down to its first element",
     [](const Array& scales, std::int64_t) { return scales.number_at(0); }},
}};

Array misread_scales(const Array& scales, const Misreading& misreading) {
  std::vector<float> values(scales.shape().elements());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = static_cast<float>(misreading.element(scales, i));
  }
  return Array::from_floats(scales.type(), values);
}

/// `first` with the values of `second`, if both have as many elements.
Array with_values_of(const Array& first, const Array& second) {
  if (first.type().size_bytes() != second.type().size_bytes()) return first;
  return {first.type(), second.storage()};
}

}  // namespace

Proposer misreads_scales(std::string first, std::string second) {
  return [first = std::move(first), second = std::move(second)](const Evidence& evidence) {
    std::vector<Problem> problems;
    const auto propose = [&](const auto& change) {
      Problem& problem = problems.emplace_back(evidence.problem);
      for (Arrays& rank : problem.inputs) {
        if (rank.contains(first)) change(rank);
      }
    };
    for (const std::string& name : {first, second}) {
      for (const Misreading& misreading : kMisreadings) {
        propose([&](Arrays& rank) { rank.at(name) = misread_scales(rank.at(name), misreading); });
      }
    }
    propose([&](Arrays& rank) {
      const Array before =
          std::exchange(rank.at(first), with_values_of(rank.at(first), rank.at(second)));
      rank.at(second) = with_values_of(rank.at(second), before);
    });
    return problems;
  };
}

std::optional<std::string> name_of_misreading(std::string_view name, const Arrays& declared,
                                              const Array& misread) {
  const auto scales = declared.find(name);
  if (!name.ends_with("_scale") || scales == declared.end()) return std::nullopt;
  for (const Misreading& misreading : kMisreadings) {
    if (misread_scales(scales->second, misreading) == misread) {
      return fmt::format("{} {}", name, misreading.name);
    }
  }
  for (const auto& [other, array] : declared) {
    if (with_values_of(scales->second, array) == misread) {
      return fmt::format("{} in place of {}", other, name);
    }
  }
  return std::nullopt;
}

}  // namespace twinrank::validate::hints
