// Matrix operations for the float64 references. Beside each exact value, they carry the variance of
// the rounding error that correct code has in that value.

#include "catalogue/references/matrix.h"

#include <algorithm>
#include <cmath>

#include "catalogue/references/float64_gemm.h"
#include "catalogue/references/parallel.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

/// out += a_elements b_elements, on all cores. The matrices a and b only give the shapes.
void accumulate_gemm(const Matrix& a, const std::vector<double>& a_elements, const Matrix& b,
                     const std::vector<double>& b_elements, std::vector<double>& out) {
  // Each task packs b again, so a task needs enough rows to hide that cost.
  constexpr std::int64_t kRowsPerTask = 256;
  in_parallel(internal::divide_up(a.rows, kRowsPerTask), [&](std::int64_t task) {
    const std::int64_t first = task * kRowsPerTask;
    const std::int64_t rows = std::min(kRowsPerTask, a.rows - first);
    accumulate_float64_gemm({.a = a_elements.data() + (first * a.columns),
                             .b = b_elements.data(),
                             .out = out.data() + (first * b.columns),
                             .m = rows,
                             .n = b.columns,
                             .k = a.columns});
  });
}

std::vector<double> squares_of(std::vector<double> values) {
  for (double& value : values) value *= value;
  return values;
}

/// Terms are equal where both a's columns and b's rows are.
double share_of_equal_terms(std::span<const LineHash> columns, std::span<const LineHash> rows) {
  std::vector<LineHash> terms(columns.size());
  for (std::size_t k = 0; k < terms.size(); ++k) {
    if (columns[k].bits == 0 || rows[k].bits == 0) continue;
    terms[k].bits = (3 * columns[k].bits) + rows[k].bits;
  }
  return share_of_equal_pairs(repeats_among(terms), std::ssize(terms));
}

/// One error that several terms share is multiplied by the sum of their other factors. This is how
/// far the square of that sum exceeds the sum of the squares, which independent errors would get.
template <typename Factor>
double excess_of_shared_error(std::span<const std::int64_t> terms, const Factor& factor) {
  double sum = 0;
  double squares = 0;
  for (const std::int64_t k : terms) {
    sum += factor(k);
    squares += square(factor(k));
  }
  return std::max(0.0, square(sum) - squares);
}

/// Adds to the variances of `out`, which is a b, what the equal columns of a and the equal rows of
/// b add by sharing their errors. Each set of equal lines becomes one term of a small GEMM.
void add_shared_errors(const Matrix& a, const Repeats& columns, const Matrix& b,
                       const Repeats& rows, const SumError& error, Matrix& out) {
  const std::int64_t sets = std::ssize(columns) + std::ssize(rows);
  if (sets == 0) return;
  const auto variance_of = [&](Noisy x) {
    return x.variance + (square(x.value) * error.variance_per_squared_term());
  };
  const Matrix left = Matrix::from(a.rows, sets, [&](std::int64_t i, std::int64_t set) {
    if (set < std::ssize(columns)) return Noisy{variance_of(a(i, columns[set].front()))};
    return Noisy{excess_of_shared_error(rows[set - std::ssize(columns)],
                                        [&](std::int64_t k) { return a(i, k).value; })};
  });
  const Matrix right = Matrix::from(sets, b.columns, [&](std::int64_t set, std::int64_t j) {
    if (set < std::ssize(columns)) {
      return Noisy{
          excess_of_shared_error(columns[set], [&](std::int64_t k) { return b(k, j).value; })};
    }
    // The summation's own error was counted with a's columns.
    return Noisy{b(rows[set - std::ssize(columns)].front(), j).variance};
  });
  accumulate_gemm(left, left.values, right, right.values, out.variances);
}

}  // namespace

Matrix Matrix::of(const Array& array) {
  const Shape& shape = array.shape();
  Matrix matrix(shape.elements_between(0, shape.axes() - 1), shape[-1]);
  matrix.values = array.numbers();
  return matrix;
}

void Matrix::reset(std::int64_t row_count, std::int64_t column_count) {
  rows = row_count;
  columns = column_count;
  values.assign(rows * columns, 0);
  variances.assign(rows * columns, 0);
}

std::vector<LineHash> Matrix::row_hashes() const {
  std::vector<LineHash> hashes(rows);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) hashes[i].add(values[(i * columns) + j]);
  }
  return hashes;
}

std::vector<LineHash> Matrix::column_hashes() const {
  std::vector<LineHash> hashes(columns);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) hashes[j].add(values[(i * columns) + j]);
  }
  return hashes;
}

std::vector<Noisy> Matrix::row(std::int64_t index) const {
  std::vector<Noisy> elements(columns);
  for (std::int64_t column = 0; column < columns; ++column)
    elements[column] = (*this)(index, column);
  return elements;
}

Matrix Matrix::select_rows(std::span<const std::int64_t> indices) const {
  return from(std::ssize(indices), columns,
              [&](std::int64_t row, std::int64_t column) { return (*this)(indices[row], column); });
}

Matrix Matrix::slice_rows(std::int64_t first, std::int64_t count) const {
  return from(count, columns,
              [&](std::int64_t row, std::int64_t column) { return (*this)(first + row, column); });
}

void Matrix::add_to_rows(std::int64_t first, const Matrix& addend) {
  for (std::size_t i = 0; i < addend.values.size(); ++i) {
    values[(first * columns) + i] += addend.values[i];
    variances[(first * columns) + i] += addend.variances[i];
  }
}

Matrix Matrix::transposed() const {
  return from(columns, rows, [&](std::int64_t i, std::int64_t j) { return (*this)(j, i); });
}

Matrix Matrix::rounded(Roundoff roundoff) const {
  return map([&](Noisy x, auto...) { return roundoff(x); });
}

Matrix exact_gemm(const Matrix& a, const Matrix& b) {
  Matrix out(a.rows, b.columns);
  accumulate_gemm(a, a.values, b, b.values, out.values);
  return out;
}

Matrix gemm(const Matrix& a, const Matrix& b, const SumError& error_of_unequal_terms) {
  const std::vector<LineHash> columns = a.column_hashes();
  const std::vector<LineHash> rows = b.row_hashes();
  const SumError error =
      error_of_unequal_terms.with_equal_terms(share_of_equal_terms(columns, rows));
  Matrix out = exact_gemm(a, b);
  // To first order, a term a b has the variance Var(a) b^2 + a^2 Var(b), and the summation adds
  // c a^2 b^2, with c from `error`. Grouping by b^2 turns the variances into two more GEMMs.
  std::vector<double> a_variances = a.variances;
  for (std::size_t i = 0; i < a_variances.size(); ++i) {
    a_variances[i] += square(a.values[i]) * error.variance_per_squared_term();
  }
  accumulate_gemm(a, a_variances, b, squares_of(b.values), out.variances);
  if (std::ranges::any_of(b.variances, [](double variance) { return variance != 0; })) {
    accumulate_gemm(a, squares_of(a.values), b, b.variances, out.variances);
  }
  add_shared_errors(a, repeats_among(columns), b, repeats_among(rows), error, out);
  return out.map([&](Noisy x, auto...) { return x + Noisy{0, error.variance_for(x.value)}; });
}

}  // namespace twinrank::validate::references
