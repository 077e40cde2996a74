// The simulator's CPU GEMMs: float32 against OpenBLAS, and the tensor-core emulation against the
// `portable` arithmetic, which is plain IEEE float32. Each pair is timed alternately, so that both
// see the same load on the host.

#include <benchmark/benchmark.h>
#include <cblas.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "stopwatch.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/ops.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::benchmarks {
namespace {

/// twinrank's SIMD target for the instruction set that OpenBLAS chose, so that the comparison is
/// fair.
std::string matching_target() {
  const std::string core = openblas_get_corename();
  return core == "Haswell" || core == "Zen" ? "avx2" : simulate::simd_targets().front();
}

const float* floats_of(const Array& array) {
  return reinterpret_cast<const float*>(array.bytes().data());
}

/// y = x w^T, as in torch.nn.Linear.
Algorithm linear_layer() {
  return {.describe = [](const Rank&, const Parameters&, const Tensors& in) {
    return Tensors{{"y", matmul(in.at("x"), in.at("w"), {.transpose_b = true})}};
  }};
}

/// twinrank's time is that of a whole `Backend::run`, which also allocates the result.
void gemm(benchmark::State& state) {
  const auto m = static_cast<int>(state.range(0));
  const auto n = static_cast<int>(state.range(1));
  const auto k = static_cast<int>(state.range(2));
  const auto threads = static_cast<int>(state.range(3));
  internal::Random random(/*seed=*/1);
  const Array x = random.array({DType::float32, {m, k}});
  const Array w = random.array({DType::float32, {n, k}});
  const Algorithm linear = linear_layer();
  const Problem problem{.inputs = {{{"x", x}, {"w", w}}}};
  const simulate::Backend backend({.threads = threads, .simd_target = matching_target()});
  std::vector<float> y(static_cast<std::size_t>(m) * n);
  openblas_set_num_threads(threads);
  const auto run_openblas = [&] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, /*alpha=*/1, floats_of(x), k,
                floats_of(w), k, /*beta=*/0, y.data(), n);
  };

  double twinrank_seconds = std::numeric_limits<double>::infinity();
  double openblas_seconds = twinrank_seconds;
  while (state.KeepRunning()) {
    twinrank_seconds =
        std::min(twinrank_seconds, best_seconds([&] { backend.run(linear, problem); }));
    openblas_seconds = std::min(openblas_seconds, best_seconds(run_openblas));
    state.SetIterationTime(twinrank_seconds);
  }
  const double gigaflops = 2e-9 * m * n * k;
  state.counters["GFLOP/s"] = gigaflops / twinrank_seconds;
  state.counters["fraction_of_OpenBLAS"] = openblas_seconds / twinrank_seconds;
  state.SetLabel(fmt::format("{} against {}", matching_target(), openblas_get_corename()));
}

BENCHMARK(gemm)
    ->ArgNames({"m", "n", "k", "threads"})
    ->ArgsProduct({{1024}, {1024}, {1024}, {1, 2}})
    ->ArgsProduct({{4096}, {1024}, {1024}, {1, 2}})
    ->ArgsProduct({{2048}, {2048}, {4096}, {1, 2}})
    ->Iterations(5)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

/// Times two square GEMMs, whose side is the benchmark's first argument.
void compare_with_portable(benchmark::State& state, const Backend& backend, const Algorithm& linear,
                           const Problem& on_tensor_cores, const Problem& portable) {
  const std::int64_t side = state.range(0);
  double seconds = std::numeric_limits<double>::infinity();
  double portable_seconds = seconds;
  while (state.KeepRunning()) {
    seconds = std::min(seconds, best_seconds([&] { backend.run(linear, on_tensor_cores); }));
    portable_seconds =
        std::min(portable_seconds, best_seconds([&] { backend.run(linear, portable); }));
    state.SetIterationTime(seconds);
  }
  state.counters["GFLOP/s"] = 2e-9 * static_cast<double>(side * side * side) / seconds;
  state.counters["fraction_of_portable"] = portable_seconds / seconds;
}

/// A square bfloat16 GEMM that reproduces the rounding of tensor cores, against the `portable` GEMM
/// of the same operands.
void tensor_core_gemm(benchmark::State& state, Arithmetic arithmetic, const std::string& target) {
  const std::int64_t side = state.range(0);
  internal::Random random(/*seed=*/1);
  const TensorType type{DType::bfloat16, {side, side}};
  const Problem portable{.inputs = {{{"x", random.array(type)}, {"w", random.array(type)}}}};
  const Problem on_tensor_cores{.inputs = portable.inputs, .arithmetic = arithmetic};
  const Algorithm linear = linear_layer();
  const simulate::Backend backend(
      {.threads = static_cast<int>(state.range(1)), .simd_target = target});
  compare_with_portable(state, backend, linear, on_tensor_cores, portable);
}

/// A square FP8 GEMM with an H100's bits, against the `portable` float32 GEMM of the same size.
void float8_gemm(benchmark::State& state, const std::string& target, const Parameters& settings) {
  const std::int64_t side = state.range(0);
  const Algorithm& linear = find_algorithm("all-gather-linear");
  const simulate::Backend backend(
      {.threads = static_cast<int>(state.range(1)), .simd_target = target});
  const auto problem_with = [&](Parameters sizes) {
    for (const char* size : {"seq", "hidden", "features"}) sizes.set(size, side);
    return generate(make_workload(linear, /*world_size=*/1, sizes), /*seed=*/1, backend);
  };
  const Problem in_float32 = problem_with({});
  Problem in_float8 = problem_with(settings);
  in_float8.arithmetic = Arithmetic::hopper;
  compare_with_portable(state, backend, linear, in_float8, in_float32);
}

/// The SIMD targets depend on the CPU, so these benchmarks are registered at start-up.
[[maybe_unused]] const bool kTensorCoreGemmsAreRegistered = [] {
  const auto add = [](const std::string& name, auto function, const auto&... arguments) {
    benchmark::RegisterBenchmark(name.c_str(), function, arguments...)
        ->ArgNames({"side", "threads"})
        ->ArgsProduct({{1024, 2048}, {1, 2}})
        ->Iterations(2)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  };
  for (const std::string& target : simulate::simd_targets()) {
    if (target == "scalar") continue;
    for (const Arithmetic arithmetic : {Arithmetic::hopper, Arithmetic::ampere}) {
      add(fmt::format("tensor_core_gemm/{}/{}", to_string(arithmetic), target), tensor_core_gemm,
          arithmetic, target);
    }
    for (const char* scaling : {"tensorwise", "blockwise"}) {
      add(fmt::format("float8_gemm/{}/{}", scaling, target), float8_gemm, target,
          Parameters{{"dtype", "float8_e4m3fn"}, {"scaling", scaling}});
    }
  }
  return true;
}();

}  // namespace
}  // namespace twinrank::benchmarks
