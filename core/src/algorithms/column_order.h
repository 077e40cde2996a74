#pragma once

#include <cstdint>
#include <vector>

namespace twinrank {

/// The flat indices of a row-major [rows, columns] table, listed column by column. As the `order`
/// of `gather_segments`, this transposes a table of variable-length segments.
inline std::vector<std::int64_t> column_order(std::int64_t rows, std::int64_t columns) {
  std::vector<std::int64_t> order;
  order.reserve(rows * columns);
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row) order.push_back((row * columns) + column);
  }
  return order;
}

}  // namespace twinrank
