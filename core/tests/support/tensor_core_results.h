#pragma once

// Results measured on real tensor cores and published by Khattak and Mikaitis. docs/arithmetic.md
// says where to get the files.

#include <vector>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/dtype.h"

namespace twinrank::test {

/// Measured cases of d = c + dot(a, b). Each case is one block: the 8, 16 or 32 products that a
/// tensor core adds at once. `c` and `d` have one entry per case, and `a` and `b` have a block per
/// case.
struct MeasuredBlocks {
  std::vector<float> a, b, c, d;
};

/// The cases from every GPU that has this arithmetic, which for FP8 must be `hopper`. The result is
/// empty unless $TWINRANK_TENSOR_CORE_RESULTS names the folder that holds the files.
MeasuredBlocks measured_blocks(Arithmetic arithmetic, DType dtype);

constexpr const char* kNoMeasuredBlocks = "TWINRANK_TENSOR_CORE_RESULTS names no folder of results";

}  // namespace twinrank::test
