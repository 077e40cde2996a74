#pragma once

// Matrices for the float64 references. Each element is a Noisy: an exact value, with the variance
// of the rounding error that correct code has in that element.

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "catalogue/references/error_model.h"
#include "catalogue/references/repeats.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate::references {

/// A row-major matrix of Noisy values. Values and variances are stored apart, for the GEMM.
struct Matrix {
  Matrix() = default;
  /// A matrix of zeros.
  Matrix(std::int64_t row_count, std::int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns), variances(values.size()) {}

  /// An exact input. Its last axis gives the columns, and the other axes are flattened into rows.
  static Matrix of(const Array& array);

  /// The matrix whose elements are `element(row, column)`.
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
  /// The matrix whose elements are `change(element, row, column)`.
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
  /// The same by row-major index.
  Noisy flat(std::int64_t index) const { return {values[index], variances[index]}; }
  void set_flat(std::int64_t index, Noisy x) {
    values[index] = x.value;
    variances[index] = x.variance;
  }

  /// Makes this a matrix of zeros, in the memory that it already has.
  void reset(std::int64_t row_count, std::int64_t column_count);
  std::vector<LineHash> row_hashes() const;
  std::vector<LineHash> column_hashes() const;
  std::vector<Noisy> row(std::int64_t index) const;
  Matrix slice_rows(std::int64_t first, std::int64_t count) const;
  Matrix select_rows(std::span<const std::int64_t> indices) const;
  /// Adds `addend` to the rows that start at `first`.
  void add_to_rows(std::int64_t first, const Matrix& addend);
  Matrix transposed() const;
  /// Adds the rounding's variance to each element. The values do not change.
  Matrix rounded(Roundoff roundoff) const;

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<double> values;
  std::vector<double> variances;
};

/// Computes a b. Equal columns of a have equal errors, and so have equal rows of b.
Matrix gemm(const Matrix& a, const Matrix& b, const SumError& error_of_unequal_terms);

/// The values of a b, with variances of 0.
Matrix exact_gemm(const Matrix& a, const Matrix& b);

/// Converts a matrix to an output that may round. `sharing_error` consecutive elements may get
/// their errors from the same rounding.
inline Expected as_output(const TensorType& type, Matrix matrix, std::int64_t sharing_error = 1) {
  return {.type = type,
          .values = std::move(matrix.values),
          .may_round = true,
          .variances = std::move(matrix.variances),
          .elements_sharing_error = sharing_error};
}

}  // namespace twinrank::validate::references
