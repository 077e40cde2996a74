// twinrank-gpu-gemm [SIDE]: the float32 product x w^T on one GPU, by our kernel and by cuBLAS.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "twinrank/core/internal/random.h"
#include "twinrank/core/ops.h"
#include "twinrank/cuda/backend.h"

namespace twinrank {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kProductsARun = 10;
constexpr int kTimedRuns = 5;

struct Timed {
  Seconds time;
  std::vector<float> result;
};

Timed time_ours(const Array& x, const Array& w) {
  const Algorithm products{.describe = [](const Rank&, const Parameters&, const Tensors& in) {
    Tensors out;
    for (int i = 0; i < kProductsARun; ++i) {
      out["y"] = matmul(in.at("x"), in.at("w"), {.transpose_b = true});
    }
    return out;
  }};
  const Results results = cuda::Backend({.gpus = 1, .timed_runs = kTimedRuns})
                              .run(products, {.inputs = {{{"x", x}, {"w", w}}}});
  const std::vector<double> y = results.outputs.front().at("y").numbers();
  return {results.measurement.value_or(Measurement{}).time, {y.begin(), y.end()}};
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

/// It lasts until the program ends.
float* on_gpu(const Array& array) {
  void* copy = nullptr;
  check(cudaMalloc(&copy, array.bytes().size()));
  check(cudaMemcpyAsync(copy, array.bytes().data(), array.bytes().size(), cudaMemcpyHostToDevice));
  return static_cast<float*>(copy);
}

/// cuBLAS's default mode keeps to float32, and leaves the tensor cores' TF32 alone.
Timed time_cublas(const Array& x, const Array& w) {
  const auto side = static_cast<int>(x.shape()[0]);
  const float* gpu_x = on_gpu(x);
  const float* gpu_w = on_gpu(w);
  float* gpu_y = on_gpu(x);
  cublasHandle_t cublas = nullptr;
  check(cublasCreate(&cublas));
  const float one = 1;
  const float zero = 0;
  Timed timed{Seconds::max(), std::vector<float>(x.shape().elements())};
  for (int run = 0; run <= kTimedRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kProductsARun; ++i) {
      // Its matrices are column-major, so it computes the transpose, w x^T.
      check(cublasSgemm(cublas, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, &one, gpu_w, side,
                        gpu_x, side, &zero, gpu_y, side));
    }
    check(cudaDeviceSynchronize());
    timed.time = std::min<Seconds>(timed.time, std::chrono::steady_clock::now() - start);
  }
  check(cudaMemcpyAsync(timed.result.data(), gpu_y, x.bytes().size(), cudaMemcpyDeviceToHost));
  check(cudaDeviceSynchronize());
  check(cublasDestroy(cublas));
  return timed;
}

void compare_rates(int side) {
  const TensorType type{DType::float32, {side, side}};
  const Array x = internal::Random(0, "x", 0).array(type, 1);
  const Array w = internal::Random(0, "w", 0).array(type, 1);
  const Timed ours = time_ours(x, w);
  const Timed theirs = time_cublas(x, w);
  // Elements are about sqrt(side). TF32 would be off by a thousandth of that, and rounding by less.
  const auto is_close = [&](float a, float b) { return std::abs(a - b) <= 1e-4 * std::sqrt(side); };
  if (!std::ranges::equal(ours.result, theirs.result, is_close)) {
    throw std::runtime_error("the two products differ by more than float32's rounding");
  }
  const double teraflop = 2e-12 * kProductsARun * side * side * side;
  fmt::print("{:.2f} of its rate ({:.3g} against {:.3g} TFLOP/s, at a side of {})\n",
             theirs.time / ours.time, teraflop / ours.time.count(), teraflop / theirs.time.count(),
             side);
}

}  // namespace
}  // namespace twinrank

int main(int argc, char** argv) try {
  twinrank::compare_rates(argc > 1 ? std::stoi(argv[1]) : 4096);
} catch (const std::exception& error) {
  std::fprintf(stderr, "twinrank-gpu-gemm: %s\n", error.what());
  return 1;
}
