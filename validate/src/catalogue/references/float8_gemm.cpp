// An H100 truncates each FP8 product toward zero, to a multiple of a unit u: 2^-13 times the
// leading power of two of the accumulator, or of the largest product beside it.
//
// Let a chain have the sum S and the sum of squares Q. Its accumulator's mean square is at most
// about (Q + S^2) / 2, as for any sum in a random order, which gives u. A truncation loses between
// 0 and u, with the sign of its product. So K of them have a spread of u sqrt(K / 12) around a bias
// of u N / 2, where N is the number of positive products less the number of negative ones. The bias
// matters: with fast accumulation, a sum of 4,096 positive products comes out several percent low.

#include "catalogue/references/float8_gemm.h"

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/number_format.h"

namespace twinrank::validate::references {
namespace {

constexpr std::int64_t kTermsPerScale = 128;
constexpr double kAccumulatorUnit = 0x1p-13;

Matrix each_value(const Matrix& matrix, double (*function)(double)) {
  return matrix.map([&](Noisy x, auto...) { return Noisy{function(x.value)}; });
}

double sign_of(double x) { return x == 0 ? 0 : std::copysign(1, x); }

}  // namespace

Matrix dequantized(const Array& values, const Array& scales, Scaling scaling) {
  const Matrix matrix = Matrix::of(values);
  const std::int64_t blocks = (matrix.columns + kTermsPerScale - 1) / kTermsPerScale;
  const auto scale_index = [&](std::int64_t row, std::int64_t column) -> std::int64_t {
    if (scaling == Scaling::tensorwise) return 0;
    if (scaling == Scaling::rowwise) return row;
    if (scaling == Scaling::blockwise_128x128) row /= kTermsPerScale;
    return (row * blocks) + (column / kTermsPerScale);
  };
  return matrix.map([&](Noisy x, std::int64_t row, std::int64_t column) {
    return Noisy{x.value * scales.number_at(scale_index(row, column))};
  });
}

Matrix with_quantization_error(const Matrix& matrix) {
  using Format = internal::Float8E4m3;
  double amax = 0;
  for (const double value : matrix.values) {
    if (std::isfinite(value)) amax = std::max(amax, std::abs(value));
  }
  // Rounding a scale up to a power of two can double it. A backward pass quantises some operands a
  // second time.
  Roundoff roundoff = Roundoff::of(Format::kDType) * 2;
  roundoff.underflow *= square(2 * amax / decltype(codes_of(Format{}))::largest());
  return matrix.rounded(roundoff);
}

Matrix float8_gemm(const Matrix& x, const Matrix& weight, bool fast_accum,
                   const Precision& precision) {
  const Matrix w = weight.transposed();
  const Matrix squares = exact_gemm(each_value(x, square), each_value(w, square));
  const Matrix sign_sums = exact_gemm(each_value(x, sign_of), each_value(w, sign_of));
  const auto terms = static_cast<double>(x.columns);
  const double chains = fast_accum ? 1 : std::max(1.0, terms / kTermsPerScale);
  // Multiplying the two scales and applying them are two more float32 operations.
  const SumError in_float32 = precision.dot(x.columns, Roundoff::of(DType::float32) * 2);
  return gemm(x, w, in_float32).map([&](Noisy sum, std::int64_t row, std::int64_t column) {
    const double accumulator_square =
        ((squares(row, column).value / chains) + square(sum.value / chains)) / 2;
    // K / 3 covers the spread, and the bias that a stretch of products of one sign has by itself.
    const double units_square = (terms / 3) + (square(sign_sums(row, column).value) / 4);
    return sum + Noisy{0, square(kAccumulatorUnit) * accumulator_square * units_square};
  });
}

}  // namespace twinrank::validate::references
