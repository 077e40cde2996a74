// twinrank-gpu-gemm ARITHMETIC [SIDE]: x w^T on one GPU, by our kernel and by cuBLAS. It is in
// float32 for `portable`. For tensor cores it is in bfloat16, and attention is timed too.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "twinrank/core/attention.h"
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
  Array result;
};

Timed time_ours(const Problem& problem, const std::function<Tensor(const Tensors&)>& work) {
  const Algorithm repeated{.describe = [&](const Rank&, const Parameters&, const Tensors& in) {
    Tensors out;
    for (int i = 0; i < kProductsARun; ++i) out["y"] = work(in);
    return out;
  }};
  const Results results =
      cuda::Backend({.gpus = 1, .timed_runs = kTimedRuns}).run(repeated, problem);
  return {results.measurement.value_or(Measurement{}).time, results.outputs.front().at("y")};
}

double teraflops(double operations, Seconds time) {
  return 1e-12 * kProductsARun * operations / time.count();
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

/// It lasts until the program ends.
void* on_gpu(const Array& array) {
  void* copy = nullptr;
  check(cudaMalloc(&copy, array.bytes().size()));
  check(cudaMemcpyAsync(copy, array.bytes().data(), array.bytes().size(), cudaMemcpyHostToDevice));
  return copy;
}

/// cuBLAS's default mode keeps to float32, and leaves the tensor cores' TF32 alone.
Timed time_cublas(const Array& x, const Array& w) {
  const auto side = static_cast<int>(x.shape()[0]);
  const void* gpu_x = on_gpu(x);
  const void* gpu_w = on_gpu(w);
  void* gpu_y = on_gpu(x);
  const cudaDataType type = x.dtype() == DType::float32 ? CUDA_R_32F : CUDA_R_16BF;
  cublasHandle_t cublas = nullptr;
  check(cublasCreate(&cublas));
  const float one = 1;
  const float zero = 0;
  Timed timed{Seconds::max()};
  for (int run = 0; run <= kTimedRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kProductsARun; ++i) {
      // Its matrices are column-major, so it computes the transpose, w x^T.
      check(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, &one, gpu_w, type,
                         side, gpu_x, type, side, &zero, gpu_y, type, side, CUBLAS_COMPUTE_32F,
                         CUBLAS_GEMM_DEFAULT));
    }
    check(cudaDeviceSynchronize());
    timed.time = std::min<Seconds>(timed.time, std::chrono::steady_clock::now() - start);
  }
  timed.result = Array::build(x.type(), [&](std::span<std::byte> bytes) {
    check(cudaMemcpyAsync(bytes.data(), gpu_y, bytes.size(), cudaMemcpyDeviceToHost));
    check(cudaDeviceSynchronize());
  });
  check(cublasDestroy(cublas));
  return timed;
}

/// Without a mask. The backward pass counts as its five products, though ours does seven.
std::string attention_rates(Arithmetic arithmetic, int tokens) {
  constexpr int kHeads = 32;
  constexpr int kHeadDim = 128;
  internal::Random random(0);
  const Problem problem{{},
                        {{{"x", random.array({DType::bfloat16, {1, tokens, kHeads, kHeadDim}})},
                          {"statistic", random.array({DType::float32, {1, kHeads, tokens}})}}},
                        arithmetic};
  const AttentionOptions options{default_softmax_scale(kHeadDim)};
  const Timed forward = time_ours(problem, [&](const Tensors& in) {
    return attend(in.at("x"), in.at("x"), in.at("x"), options).sum;
  });
  const Timed backward = time_ours(problem, [&](const Tensors& in) {
    const Tensor& x = in.at("x");
    return attend_backward({x, x, in.at("statistic"), in.at("statistic")}, x, x, options).dq;
  });
  const double product = 2.0 * kHeads * kHeadDim * tokens * tokens;
  return fmt::format("; attention runs at {:.3g} TFLOP/s forward and {:.3g} backward",
                     teraflops(2 * product, forward.time), teraflops(5 * product, backward.time));
}

void compare_rates(Arithmetic arithmetic, int side) {
  const bool on_cores = arithmetic != Arithmetic::portable;
  const TensorType type{on_cores ? DType::bfloat16 : DType::float32, {side, side}};
  const Array x = internal::Random(0, "x", 0).array(type, 1);
  const Array w = internal::Random(0, "w", 0).array(type, 1);
  const Timed ours = time_ours({{}, {{{"x", x}, {"w", w}}}, arithmetic}, [](const Tensors& in) {
    return matmul(in.at("x"), in.at("w"), {.transpose_b = true});
  });
  const Timed theirs = time_cublas(x, w);
  // Elements are about sqrt(side). TF32 would be off by a thousandth of that, and rounding by less.
  const auto is_close = [&](double a, double b) {
    return std::abs(a - b) <= (1e-4 * std::sqrt(side)) + (on_cores ? 0x1p-7 * std::abs(b) : 0);
  };
  if (!std::ranges::equal(ours.result.numbers(), theirs.result.numbers(), is_close)) {
    throw std::runtime_error("the two products differ by more than rounding");
  }
  const double operations = 2.0 * side * side * side;
  fmt::print(
      "{:.2f} of its rate ({:.3g} against {:.3g} TFLOP/s, at a side of {}), with {} bits{}\n",
      theirs.time / ours.time, teraflops(operations, ours.time), teraflops(operations, theirs.time),
      side, ours.result == theirs.result ? "the same" : "other",
      on_cores ? attention_rates(arithmetic, side) : "");
}

}  // namespace
}  // namespace twinrank

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("name an arithmetic: portable, ampere or hopper");
  twinrank::compare_rates(twinrank::parse_arithmetic(argv[1]),
                          argc > 2 ? std::stoi(argv[2]) : 4096);
} catch (const std::exception& error) {
  std::fprintf(stderr, "twinrank-gpu-gemm: %s\n", error.what());
  return 1;
}
