// This file is built twice, for strictness_test.cpp's test of twinrank-audit-ptx. nvcc contracts
// the expression to an FMA, which the audit must refuse, unless it is given -fmad=false.

// NOLINTNEXTLINE(misc-use-internal-linkage): the kernel is never called, but must be kept.
__global__ void multiply_add(float* x) { x[0] = (x[1] * x[2]) + x[3]; }
