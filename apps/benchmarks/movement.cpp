// The simulator's memory-bound operations, against a memcpy of as many bytes on as many threads.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <thread>
#include <vector>

#include "stopwatch.h"
#include "twinrank/core/convolution.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/ops.h"
#include "twinrank/core/routing.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::benchmarks {
namespace {

constexpr int kRanks = 4;
constexpr std::int64_t kTokens = 16384;
constexpr std::int64_t kChannels = 1024;
constexpr std::int64_t kTokenBytes = kChannels * sizeof(float);
constexpr std::int64_t kConvWidth = 4;
/// Each run repeats its operation, as an algorithm's steps would, so that most repeats reuse memory
/// that is already mapped.
constexpr int kRepeats = 8;

using Operation = std::function<void(const Rank& rank, const Tensors& in)>;

/// The best case for a copy: both blocks are in huge pages, and already mapped after the first run.
/// The blocks are far larger than the caches.
double memcpy_seconds(std::int64_t size_bytes, int threads) {
  const internal::Storage from = internal::allocate_bytes(size_bytes);
  const internal::Storage to = internal::allocate_bytes(size_bytes);
  std::memset(from.get(), 1, size_bytes);
  const std::int64_t bytes_per_thread = size_bytes / threads;
  return best_seconds([&] {
    std::vector<std::jthread> copiers(threads);
    for (int i = 0; i < threads; ++i) {
      copiers[i] = std::jthread([&, i] {
        std::memcpy(to.get() + (i * bytes_per_thread), from.get() + (i * bytes_per_thread),
                    bytes_per_thread);
      });
    }
  });
}

/// The inputs of all the operations. `positions` is for the MoE dispatch. `grad`, `weight`, `bias`
/// and `cu_seqlens`, which packs two sequences, are for the causal convolution.
Problem make_problem(DType dtype) {
  Problem problem;
  // A narrower format gets more channels, so that every case moves the same number of bytes.
  const std::int64_t channels = kTokenBytes / element_bytes(dtype);
  // 4099 is odd and kTokens is a power of two, so this is a permutation that scatters the rows.
  std::vector<std::int64_t> positions(kTokens);
  for (std::int64_t i = 0; i < kTokens; ++i) positions[i] = i * 4099 % kTokens;
  for (int rank = 0; rank < kRanks; ++rank) {
    internal::Random random(rank);
    problem.inputs.push_back(
        {{"x", random.array({dtype, {kTokens, channels}})},
         {"grad", random.array({dtype, {kTokens, channels}})},
         {"weight", random.array({dtype, {channels, kConvWidth}})},
         {"bias", random.array({dtype, {channels}})},
         {"cu_seqlens",
          Array::from_integers({DType::int64, {3}}, std::array<std::int64_t, 3>{0, 5000, kTokens})},
         {"positions", Array::from_integers({DType::int64, {kTokens, 1}}, positions)}});
  }
  return problem;
}

/// `traffic` is the operation's minimum memory traffic, in multiples of the size of x. A memcpy
/// reads once and writes once, so its traffic is 2.
void movement(benchmark::State& state, DType dtype, double traffic, const Operation& operation) {
  const Problem problem = make_problem(dtype);
  const Algorithm algorithm{
      .describe = [&](const Rank& rank, const Parameters&, const Tensors& in) {
        for (int i = 0; i < kRepeats; ++i) operation(rank, in);
        return Tensors{};
      }};
  const auto threads = static_cast<int>(std::thread::hardware_concurrency());
  const simulate::Backend backend({.threads = threads});
  const std::int64_t size_bytes = kRanks * problem.inputs.front().at("x").type().size_bytes();
  double operation_seconds = std::numeric_limits<double>::infinity();
  double copy_seconds = operation_seconds;
  while (state.KeepRunning()) {
    operation_seconds = std::min(operation_seconds,
                                 best_seconds([&] { backend.run(algorithm, problem); }) / kRepeats);
    copy_seconds = std::min(copy_seconds, memcpy_seconds(size_bytes, threads));
    state.SetIterationTime(operation_seconds);
  }
  state.counters["GB/s"] = traffic * static_cast<double>(size_bytes) / operation_seconds / 1e9;
  state.counters["fraction_of_memcpy"] = traffic / 2 * copy_seconds / operation_seconds;
}

void all_to_all(const Rank& rank, const Tensors& in) {
  const std::vector<std::int64_t> rows(kRanks, kTokens / kRanks);
  rank.world().all_to_all(in.at("x"), rows, rows);
}

void all_gather(const Rank& rank, const Tensors& in) { rank.world().all_gather(in.at("x")); }

void reduce_scatter(const Rank& rank, const Tensors& in) {
  rank.world().reduce_scatter(reshape(in.at("x"), {kRanks, kTokens / kRanks, kChannels}));
}

/// The transpose that Ulysses attention does before an all-to-all.
void swap_axes(const Rank& /*rank*/, const Tensors& in) {
  swap_leading_axes(reshape(in.at("x"), {kTokens, 8, kChannels / 8}));
}

void permute_segments(const Rank& /*rank*/, const Tensors& in) {
  constexpr std::int64_t kSegments = 1024;
  // 33 is odd and kSegments is a power of two, so this is a permutation.
  std::vector<std::int64_t> order(kSegments);
  for (std::int64_t i = 0; i < kSegments; ++i) order[i] = i * 33 % kSegments;
  gather_segments(in.at("x"), std::vector(kSegments, kTokens / kSegments), order);
}

void dispatch_rows(const Rank& /*rank*/, const Tensors& in) {
  dispatch(in.at("x"), in.at("positions"));
}

/// The shard starts at token 0, so its halo, the tokens that precede it, is empty.
ConvShard shard_of(const Tensors& in) {
  return {.x = in.at("x"),
          .first_token = 0,
          .halo = slice(in.at("x"), /*axis=*/0, /*begin=*/0, /*length=*/0),
          .cu_seqlens = in.at("cu_seqlens")};
}

ConvLayer layer_of(const Tensors& in) { return {in.at("weight"), in.at("bias"), Activation::silu}; }

void conv(const Rank& /*rank*/, const Tensors& in) { convolve(shard_of(in), layer_of(in)); }

void conv_backward(const Rank& /*rank*/, const Tensors& in) {
  convolve_backward(in.at("grad"), shard_of(in), layer_of(in));
}

void three_iterations(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(3)->UseManualTime()->Unit(benchmark::kMillisecond);
}

// The number after the dtype is `traffic`. Most operations read x and write as much. Reduce-scatter
// writes only 1 / kRanks as much, and the convolution's backward pass also reads the gradient.
BENCHMARK_CAPTURE(movement, all_to_all, DType::float32, 2, all_to_all)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, all_gather, DType::float32, 2, all_gather)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, reduce_scatter, DType::float32, 1 + (1.0 / kRanks), reduce_scatter)
    ->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, swap_axes, DType::float32, 2, swap_axes)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, gather_segments, DType::float32, 2, permute_segments)
    ->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, dispatch, DType::float32, 2, dispatch_rows)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, conv, DType::float32, 2, conv)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, conv_backward, DType::float32, 3, conv_backward)
    ->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, conv_bfloat16, DType::bfloat16, 2, conv)->Apply(three_iterations);
BENCHMARK_CAPTURE(movement, conv_backward_bfloat16, DType::bfloat16, 3, conv_backward)
    ->Apply(three_iterations);

}  // namespace
}  // namespace twinrank::benchmarks
