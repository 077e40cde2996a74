// This file must not compile, which the test cuda.AFormatWithoutAHandlerDoesNotCompile checks.
// `visit_working_float` needs a handler for float32, bfloat16 and float16, and the call below has
// none for float16. A new row in the table of number formats breaks each of the kernels' visitors
// in the same way, until it is handled.

#include "kernels/formats.cuh"

namespace twinrank::cuda::kernels {

__global__ void count_mantissa_bits(DType dtype, int* bits) {
  *bits = visit_working_float(dtype, [](Float32) { return 23; }, [](BFloat16) { return 7; });
}

}  // namespace twinrank::cuda::kernels
