// twinrank-gpu-gemm ARITHMETIC [SIZE]: times the GEMM x w^T with M = N = K = SIZE on one GPU, with
// twinrank's kernel and with cuBLAS. ARITHMETIC is `portable`, which uses no tensor cores and is
// timed in float32, or `ampere` or `hopper`, which use them and are timed in bfloat16. With those
// two, attention is timed too. `fp8` in place of an arithmetic times e4m3 under `hopper`, against
// cuBLASLt.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "twinrank/core/attention.h"
#include "twinrank/core/float8.h"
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

/// Times `gemm(y)`, which writes a result of `type` to the device memory at `y`.
Timed time_library(const TensorType& type, const std::function<void(void* y)>& gemm) {
  void* gpu_y = nullptr;
  check(cudaMalloc(&gpu_y, type.shape.elements() * element_bytes(type.dtype)));
  Timed timed{Seconds::max()};
  // One more run than kTimedRuns matches the warm-up that twinrank's back end makes.
  for (int run = 0; run <= kTimedRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCallsPerRun; ++i) gemm(gpu_y);
    check(cudaDeviceSynchronize());
    timed.time = std::min<Seconds>(timed.time, std::chrono::steady_clock::now() - start);
  }
  timed.result = Array::build(type, [&](std::span<std::byte> bytes) {
    check(cudaMemcpyAsync(bytes.data(), gpu_y, bytes.size(), cudaMemcpyDeviceToHost));
    check(cudaDeviceSynchronize());
  });
  return timed;
}

constexpr float kOne = 1;
constexpr float kZero = 0;

/// cuBLAS's default math mode computes a float32 GEMM in float32, and not in TF32.
Timed time_cublas(const Array& x, const Array& w) {
  const auto size = static_cast<int>(x.shape()[0]);
  const void* gpu_x = on_gpu(x);
  const void* gpu_w = on_gpu(w);
  const cudaDataType type = cublas_type(x.dtype());
  cublasHandle_t cublas = nullptr;
  check(cublasCreate(&cublas));
  const Timed timed = time_library(x.type(), [&](void* gpu_y) {
    // cuBLAS is column-major, so it computes the transposed result, w x^T.
    check(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, size, size, size, &kOne, gpu_w, type, size,
                       gpu_x, type, size, &kZero, gpu_y, type, size, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
  });
  check(cublasDestroy(cublas));
  return timed;
}

/// The same from e4m3 to bfloat16, with scales of 1 and the kernel that cuBLASLt's heuristic picks.
Timed time_cublas_lt(const Array& x, const Array& w, bool fast_accum) {
  // The size that cuBLAS's manual recommends for Hopper.
  constexpr std::uint64_t kWorkspaceBytes = 32 << 20;
  const std::int64_t size = x.shape()[0];
  const void* gpu_x = on_gpu(x);
  const void* gpu_w = on_gpu(w);
  void* workspace = nullptr;
  check(cudaMalloc(&workspace, kWorkspaceBytes));
  cublasLtHandle_t cublas = nullptr;
  check(cublasLtCreate(&cublas));
  cublasLtMatmulDescOpaque_t gemm{};
  check(cublasLtMatmulDescInit(&gemm, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(&gemm, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<std::int8_t>(fast_accum));
  cublasLtMatrixLayoutOpaque_t in{};
  cublasLtMatrixLayoutOpaque_t out{};
  check(cublasLtMatrixLayoutInit(&in, CUDA_R_8F_E4M3, size, size, size));
  check(cublasLtMatrixLayoutInit(&out, CUDA_R_16BF, size, size, size));
  cublasLtMatmulPreferenceOpaque_t limits{};
  check(cublasLtMatmulPreferenceInit(&limits));
  check(cublasLtMatmulPreferenceSetAttribute(&limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kWorkspaceBytes, sizeof kWorkspaceBytes));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(cublas, &gemm, &in, &in, &out, &out, &limits, 1, &best,
                                       &found));
  if (found == 0) throw std::runtime_error("cuBLASLt has no FP8 kernel for this size");
  const Timed timed = time_library({DType::bfloat16, x.shape()}, [&](void* gpu_y) {
    check(cublasLtMatmul(cublas, &gemm, &kOne, gpu_w, &in, gpu_x, &in, &kZero, gpu_y, &out, gpu_y,
                         &out, &best.algo, workspace, kWorkspaceBytes, /*stream=*/nullptr));
  });
  check(cublasLtDestroy(cublas));
  return timed;
}

/// Compares the rates, after checking that no result differs by more than `absolute` plus
/// `relative` times its value.
std::string comparison(const Timed& ours, const Timed& theirs, std::string_view library, int size,
                       double absolute, double relative) {
  const auto is_close = [&](double a, double b) {
    return std::abs(a - b) <= absolute + (relative * std::abs(b));
  };
  if (!std::ranges::equal(ours.result.numbers(), theirs.result.numbers(), is_close)) {
    throw std::runtime_error(
        fmt::format("twinrank's and {}'s results differ by more than rounding", library));
  }
  const double flops = 2.0 * size * size * size;
  return fmt::format(
      "{:.2f} of {}'s rate ({:.4g} against {:.4g} TFLOP/s, at M = N = K = {}), with {} bits",
      theirs.time / ours.time, library, teraflops(flops, ours.time), teraflops(flops, theirs.time),
      size, ours.result == theirs.result ? "the same" : "different");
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
  const std::string gemm_rates = comparison(ours, cublas, "cuBLAS", size, 1e-4 * std::sqrt(size),
                                            on_tensor_cores ? 0x1p-7 : 0);
  fmt::print("{}{}\n", gemm_rates, on_tensor_cores ? attention_rates(arithmetic, size) : "");
}

Array random_e4m3(std::string_view name, int size) {
  const Array values =
      internal::Random(/*seed=*/0, name, /*owner=*/0).array({DType::float32, {size, size}});
  const std::vector<double> numbers = values.numbers();
  return Array::from_floats({DType::float8_e4m3fn, values.shape()},
                            std::vector<float>(numbers.begin(), numbers.end()));
}

Array scales_of_one(const Array& values, Scaling scaling) {
  const Shape shape = scales_shape(values.shape(), scaling);
  return Array::from_floats({DType::float32, shape}, std::vector<float>(shape.elements(), 1));
}

Timed time_twinrank_float8(const Array& x, const Array& w, Scaling of_x, Scaling of_w,
                           bool fast_accum) {
  const Problem problem{.inputs = {{{"x", x},
                                    {"w", w},
                                    {"x_scale", scales_of_one(x, of_x)},
                                    {"w_scale", scales_of_one(w, of_w)}}},
                        .arithmetic = Arithmetic::hopper};
  return time_twinrank(problem, [&](const Tensors& in) {
    return scaled_matmul({in.at("x"), in.at("x_scale"), of_x}, {in.at("w"), in.at("w_scale"), of_w},
                         ScaledMatmulOptions().fast_accum(fast_accum));
  });
}

void compare_float8_rates(int size) {
  using enum Scaling;
  const Array x = random_e4m3("x", size);
  const Array w = random_e4m3("w", size);
  const auto compare = [&](bool fast_accum) {
    const Timed ours = time_twinrank_float8(x, w, tensorwise, tensorwise, fast_accum);
    // cuBLASLt may split K. Tensor cores keep 13 fraction bits, so another order can move a result
    // by a few hundredths of the usual sqrt(size).
    return comparison(ours, time_cublas_lt(x, w, fast_accum), "cuBLASLt", size,
                      0.03 * std::sqrt(size), 0x1p-7);
  };
  const std::string promoted = compare(false);
  const std::string fast = compare(true);
  const Timed blocks = time_twinrank_float8(x, w, blockwise_1x128, blockwise_128x128, false);
  fmt::print("{}; with fast_accum, {}; with block scales, {:.4g} TFLOP/s\n", promoted, fast,
             teraflops(2.0 * size * size * size, blocks.time));
}

}  // namespace
}  // namespace twinrank

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("name portable, ampere, hopper or fp8");
  const int size = argc > 2 ? std::stoi(argv[2]) : 4096;
  if (std::string_view(argv[1]) == "fp8") {
    twinrank::compare_float8_rates(size);
  } else {
    twinrank::compare_rates(twinrank::parse_arithmetic(argv[1]), size);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "twinrank-gpu-gemm: %s\n", error.what());
  return 1;
}
