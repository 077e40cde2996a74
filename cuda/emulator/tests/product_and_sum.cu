// Built twice: nvcc contracts it to a fused multiply-add, unless it is given -fmad=false.

// NOLINTNEXTLINE(misc-use-internal-linkage): nothing calls it, and it must be kept.
__global__ void product_and_sum(float* x) { x[0] = (x[1] * x[2]) + x[3]; }
