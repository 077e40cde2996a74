// This file must not compile: the visitor below has no handler for float16. A new row in the table
// of number formats breaks each of the kernels' visitors in the same way, until it is handled.

#include "kernels/formats.cuh"

namespace twinrank::cuda::kernels {

__global__ void count_mantissa_bits(DType dtype, int* bits) {
  *bits = visit_working_float(dtype, [](Float32) { return 23; }, [](BFloat16) { return 7; });
}

}  // namespace twinrank::cuda::kernels
