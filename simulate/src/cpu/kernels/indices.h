#pragma once

// Helpers for the MoE's kernels, whose operands hold indices of experts and of rows.

#include <span>
#include <string_view>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/refusals.h"

namespace twinrank::simulate {

template <typename T>
std::span<T> elements_of(const Operand& x) {
  return {x.data_as<T>(), static_cast<std::size_t>(x.elements())};
}

template <typename T>
std::span<T> row_of(const Operand& matrix, std::int64_t row) {
  return elements_of<T>(matrix).subspan(row * matrix.dim(1), matrix.dim(1));
}

/// Indices are tensor values, so only the kernel can check their range. A `sparse` operation also
/// takes kNoRow.
template <typename Index>
void require_below(std::string_view role, const Operand& indices, std::int64_t limit,
                   bool sparse = false) {
  const std::int64_t lowest = sparse ? internal::kNoRow : 0;
  for (const Index index : elements_of<Index>(indices)) {
    if (index < lowest || index >= limit) {
      throw KernelRefusal(internal::refusal::out_of_range(role, index, limit));
    }
  }
}

}  // namespace twinrank::simulate
