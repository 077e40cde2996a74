// twinrank-gpu-gemm ARITHMETIC [SIZE]: times the GEMM x w^T with M = N = K = SIZE on one GPU, with
// twinrank's kernel and with cuBLAS. ARITHMETIC is `portable`, which uses no tensor cores and is
// timed in float32, or `ampere` or `hopper`, which use them and are timed in bfloat16. With those
// two, attention is timed too.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "twinrank/core/attention.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/ops.h"
#include "twinrank/cuda/backend.h"

namespace twinrank {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kCallsPerRun = 10;
constexpr int kTimedRuns = 5;

struct Timed {
  Seconds time;
  Array result;
};

/// The fastest of kTimedRuns runs, each of which calls `work` kCallsPerRun times.
Timed time_twinrank(const Problem& problem, const std::function<Tensor(const Tensors&)>& work) {
  const Algorithm repeated{.describe = [&](const Rank&, const Parameters&, const Tensors& in) {
    Tensors out;
    for (int i = 0; i < kCallsPerRun; ++i) out["y"] = work(in);
    return out;
  }};
  const Results results =
      cuda::Backend({.gpus = 1, .timed_runs = kTimedRuns}).run(repeated, problem);
  return {results.measurement.value_or(Measurement{}).time, results.outputs.front().at("y")};
}

double teraflops(double flops, Seconds time) { return 1e-12 * kCallsPerRun * flops / time.count(); }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

cudaDataType cublas_type(DType dtype) {
  return internal::visit_float(
      dtype, [](internal::Float32) { return CUDA_R_32F; },
      [](internal::BFloat16) { return CUDA_R_16BF; }, [](internal::Float16) { return CUDA_R_16F; });
}

/// Copies an array to device memory, which is never freed.
void* on_gpu(const Array& array) {
  void* copy = nullptr;
  check(cudaMalloc(&copy, array.bytes().size()));
  check(cudaMemcpyAsync(copy, array.bytes().data(), array.bytes().size(), cudaMemcpyHostToDevice));
  return copy;
}

/// cuBLAS's default math mode computes a float32 GEMM in float32, and not in TF32.
Timed time_cublas(const Array& x, const Array& w) {
  const auto size = static_cast<int>(x.shape()[0]);
  const void* gpu_x = on_gpu(x);
  const void* gpu_w = on_gpu(w);
  void* gpu_y = on_gpu(x);  // y has x's size, and the GEMM overwrites the contents.
  const cudaDataType type = cublas_type(x.dtype());
  cublasHandle_t cublas = nullptr;
  check(cublasCreate(&cublas));
  const float one = 1;
  const float zero = 0;
  Timed timed{Seconds::max()};
  // One more run than kTimedRuns matches the warm-up that twinrank's back end makes.
  for (int run = 0; run <= kTimedRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCallsPerRun; ++i) {
      // cuBLAS is column-major, so it computes the transposed result, w x^T.
      check(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, size, size, size, &one, gpu_w, type,
                         size, gpu_x, type, size, &zero, gpu_y, type, size, CUBLAS_COMPUTE_32F,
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

/// Times attention without a mask. The forward pass counts as 2 GEMMs and the backward pass as the
/// usual 5, although twinrank's kernels recompute 2 more.
std::string attention_rates(Arithmetic arithmetic, int tokens) {
  constexpr int kHeads = 32;
  constexpr int kHeadDim = 128;
  internal::Random random(/*seed=*/0);
  // Only the time matters, so x serves as q, k, v and dout, and `statistic` as both the softmax's
  // log-sum-exp and delta.
  const Problem problem{
      .inputs = {{{"x", random.array({DType::bfloat16, {1, tokens, kHeads, kHeadDim}})},
                  {"statistic", random.array({DType::float32, {1, kHeads, tokens}})}}},
      .arithmetic = arithmetic};
  const AttentionOptions options{.scale = default_softmax_scale(kHeadDim)};
  const Timed forward = time_twinrank(problem, [&](const Tensors& in) {
    return attend(in.at("x"), in.at("x"), in.at("x"), options).sum;
  });
  const Timed backward = time_twinrank(problem, [&](const Tensors& in) {
    const Tensor& x = in.at("x");
    const Tensor& statistic = in.at("statistic");
    const AttentionQueries queries{.q = x, .dout = x, .softmax_lse = statistic, .delta = statistic};
    return attend_backward(queries, /*k=*/x, /*v=*/x, options).dq;
  });
  const double gemm_flops = 2.0 * kHeads * kHeadDim * tokens * tokens;
  return fmt::format("; attention runs at {:.3g} TFLOP/s forward and {:.3g} backward",
                     teraflops(2 * gemm_flops, forward.time),
                     teraflops(5 * gemm_flops, backward.time));
}

void compare_rates(Arithmetic arithmetic, int size) {
  const bool on_tensor_cores = arithmetic != Arithmetic::portable;
  const TensorType type{on_tensor_cores ? DType::bfloat16 : DType::float32, {size, size}};
  const Array x = internal::Random(/*seed=*/0, "x", /*owner=*/0).array(type);
  const Array w = internal::Random(/*seed=*/0, "w", /*owner=*/0).array(type);
  const Problem problem{.inputs = {{{"x", x}, {"w", w}}}, .arithmetic = arithmetic};
  const Timed ours = time_twinrank(problem, [](const Tensors& in) {
    return matmul(in.at("x"), in.at("w"), {.transpose_b = true});
  });
  const Timed cublas = time_cublas(x, w);
  // The elements are about sqrt(size). TF32 would be off by a thousandth of that, so this tolerance
  // passes float32 rounding and fails TF32. A bfloat16 result may also differ by one ulp,
  // which is at most 2^-7 of its value.
  const auto is_close = [&](double a, double b) {
    return std::abs(a - b) <=
           (1e-4 * std::sqrt(size)) + (on_tensor_cores ? 0x1p-7 * std::abs(b) : 0);
  };
  if (!std::ranges::equal(ours.result.numbers(), cublas.result.numbers(), is_close)) {
    throw std::runtime_error("twinrank's and cuBLAS's results differ by more than rounding");
  }
  const double flops = 2.0 * size * size * size;
  fmt::print(
      "{:.2f} of cuBLAS's rate ({:.3g} against {:.3g} TFLOP/s, at M = N = K = {}), with {} "
      "bits{}\n",
      cublas.time / ours.time, teraflops(flops, ours.time), teraflops(flops, cublas.time), size,
      ours.result == cublas.result ? "the same" : "different",
      on_tensor_cores ? attention_rates(arithmetic, size) : "");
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
