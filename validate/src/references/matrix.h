#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "references/noise.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate::references {

/// Row-major.
struct Matrix {
  Matrix() = default;
  /// Of zeros.
  Matrix(std::int64_t row_count, std::int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns), variances(values.size()) {}

  /// An input, whose rows run along its last axis.
  static Matrix of(const Array& array);

  /// Of `element(row, column)`.
  template <typename Element>
  static Matrix from(std::int64_t rows, std::int64_t columns, const Element& element) {
    Matrix matrix(rows, columns);
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        matrix.set(row, column, element(row, column));
      }
    }
    return matrix;
  }
  /// Of `change(element, row, column)`.
  template <typename Change>
  Matrix map(const Change& change) const {
    return from(rows, columns, [&](std::int64_t row, std::int64_t column) {
      return change((*this)(row, column), row, column);
    });
  }

  Noisy operator()(std::int64_t row, std::int64_t column) const {
    return {values[(row * columns) + column], variances[(row * columns) + column]};
  }
  void set(std::int64_t row, std::int64_t column, Noisy x) {
    values[(row * columns) + column] = x.value;
    variances[(row * columns) + column] = x.variance;
  }

  bool is_finite() const;
  Matrix some_rows(std::int64_t first, std::int64_t count) const;
  void add_to_rows(std::int64_t first, const Matrix& more);
  Matrix transposed() const;
  Matrix rounded(Roundoff roundoff) const;

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<double> values;
  std::vector<double> variances;
};

/// a b, with the error that its terms give. `finish_sums` adds the rest, once all parts are in.
Matrix partial_product(const Matrix& a, const Matrix& b, const SumError& error);
Matrix finish_sums(const Matrix& sums, const SumError& error);

inline Matrix product(const Matrix& a, const Matrix& b, const SumError& error) {
  return finish_sums(partial_product(a, b, error), error);
}

inline Expected as_output(const TensorType& type, Matrix matrix, std::int64_t sharing_error = 1) {
  return {type, std::move(matrix.values), true, std::move(matrix.variances), sharing_error};
}

}  // namespace twinrank::validate::references
