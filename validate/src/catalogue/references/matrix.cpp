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

}  // namespace

Matrix Matrix::of(const Array& array) {
  const Shape& shape = array.shape();
  Matrix matrix(shape.elements_between(0, shape.axes() - 1), shape[-1]);
  matrix.values = array.numbers();
  return matrix;
}

bool Matrix::is_finite() const {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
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

Matrix partial_gemm(const Matrix& a, const Matrix& b, const SumError& error) {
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
  return out;
}

Matrix finish_sums(const Matrix& sums, const SumError& error) {
  return sums.map([&](Noisy x, auto...) { return x + Noisy{0, error.variance_for(x.value)}; });
}

}  // namespace twinrank::validate::references
