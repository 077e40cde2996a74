#pragma once

// A GEMM of FP8 operands in float64, with the variance of the error that correct code has.

#include "catalogue/references/matrix.h"
#include "twinrank/core/float8.h"

namespace twinrank::validate::references {

/// value * scale for each element, with the leading axes flattened into rows.
Matrix dequantized(const Array& values, const Array& scales, Scaling scaling);

/// Adds the variance of quantising to e4m3, with any scales that keep the matrix in range.
Matrix with_quantization_error(const Matrix& matrix);

/// x weight^T for dequantised operands. The variances allow for the narrowest known accumulator,
/// an H100's, with the terms in any order. It sums all of K with `fast_accum`, and otherwise 128
/// terms at a time.
Matrix float8_gemm(const Matrix& x, const Matrix& weight, bool fast_accum,
                   const Precision& precision);

}  // namespace twinrank::validate::references
