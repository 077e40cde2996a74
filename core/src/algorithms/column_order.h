#pragma once

#include <cstdint>
#include <vector>

namespace twinrank {

/// The cells of a row-major table, column by column.
inline std::vector<std::int64_t> column_order(std::int64_t rows, std::int64_t columns) {
  std::vector<std::int64_t> order;
  order.reserve(rows * columns);
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row) order.push_back((row * columns) + column);
  }
  return order;
}

}  // namespace twinrank
