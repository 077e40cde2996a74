#pragma once

// What real tensor cores returned, as Khattak and Mikaitis published it. See docs/arithmetic.md.

#include <vector>

#include "twinrank/core/arithmetic.h"
#include "twinrank/core/dtype.h"

namespace twinrank::test {

/// Cases of d = c + a.b, each of one block of terms.
struct MeasuredBlocks {
  std::vector<float> a, b, c, d;
};

/// Of all the GPUs that have that arithmetic. It is empty unless $TWINRANK_TENSOR_CORE_RESULTS
/// names the folder of the files.
MeasuredBlocks measured_blocks(Arithmetic arithmetic, DType dtype);

constexpr const char* kNoMeasuredBlocks = "TWINRANK_TENSOR_CORE_RESULTS names no folder of results";

}  // namespace twinrank::test
