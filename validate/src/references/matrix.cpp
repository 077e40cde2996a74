#include "references/matrix.h"

#include <algorithm>
#include <cmath>

#include "references/dense_product.h"
#include "references/parallel.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

/// out += a b, for dense arrays with the shapes of those matrices.
void add_product(const Matrix& a, const std::vector<double>& a_elements, const Matrix& b,
                 const std::vector<double>& b_elements, std::vector<double>& out) {
  constexpr std::int64_t kBandRows = 256;
  in_parallel(internal::divide_up(a.rows, kBandRows), [&](std::int64_t band) {
    const std::int64_t first = band * kBandRows;
    const std::int64_t rows = std::min(kBandRows, a.rows - first);
    add_dense_product({a_elements.data() + (first * a.columns), b_elements.data(),
                       out.data() + (first * b.columns), rows, b.columns, a.columns});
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

Matrix Matrix::some_rows(std::int64_t first, std::int64_t count) const {
  return from(count, columns,
              [&](std::int64_t row, std::int64_t column) { return (*this)(first + row, column); });
}

void Matrix::add_to_rows(std::int64_t first, const Matrix& more) {
  for (std::size_t i = 0; i < more.values.size(); ++i) {
    values[(first * columns) + i] += more.values[i];
    variances[(first * columns) + i] += more.variances[i];
  }
}

Matrix Matrix::transposed() const {
  return from(columns, rows, [&](std::int64_t i, std::int64_t j) { return (*this)(j, i); });
}

Matrix Matrix::rounded(Roundoff roundoff) const {
  return map([&](Noisy x, auto...) { return roundoff(x); });
}

Matrix partial_product(const Matrix& a, const Matrix& b, const SumError& error) {
  Matrix out(a.rows, b.columns);
  add_product(a, a.values, b, b.values, out.values);
  std::vector<double> a_noise = a.variances;
  for (std::size_t i = 0; i < a_noise.size(); ++i) {
    a_noise[i] += square(a.values[i]) * error.variance_per_squared_term();
  }
  add_product(a, a_noise, b, squares_of(b.values), out.variances);
  if (std::ranges::any_of(b.variances, [](double variance) { return variance != 0; })) {
    add_product(a, squares_of(a.values), b, b.variances, out.variances);
  }
  return out;
}

Matrix finish_sums(const Matrix& sums, const SumError& error) {
  return sums.map([&](Noisy x, auto...) { return x + Noisy{0, error.variance_for(x.value)}; });
}

}  // namespace twinrank::validate::references
