// Operations that memory limits, beside a memcpy of as many bytes on as many threads.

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
constexpr std::int64_t kTokenBytes = kChannels * 4;
/// A run repeats its operation, as an algorithm's steps would, so that its memory is in use.
constexpr int kRepeats = 8;

using Operation = std::function<void(const Rank& rank, const Tensors& in)>;

/// Between blocks that are already mapped, in huge pages, and far larger than the caches.
double memcpy_seconds(std::int64_t size_bytes, int threads) {
  const internal::Storage from = internal::allocate_bytes(size_bytes);
  const internal::Storage to = internal::allocate_bytes(size_bytes);
  std::memset(from.get(), 1, size_bytes);
  const std::int64_t share = size_bytes / threads;
  return best_seconds([&] {
    std::vector<std::jthread> copiers(threads);
    for (int i = 0; i < threads; ++i) {
      copiers[i] = std::jthread(
          [&, i] { std::memcpy(to.get() + (i * share), from.get() + (i * share), share); });
    }
  });
}

Problem make_problem(DType dtype) {
  Problem problem;
  // A 16-bit token has twice the channels, so that every case has as many bytes.
  const std::int64_t channels = kTokenBytes / element_bytes(dtype);
  std::vector<std::int64_t> positions(kTokens);
  for (std::int64_t i = 0; i < kTokens; ++i) positions[i] = i * 4099 % kTokens;
  for (int rank = 0; rank < kRanks; ++rank) {
    internal::Random random(rank);
    problem.inputs.push_back(
        {{"x", random.array({dtype, {kTokens, channels}})},
         {"grad", random.array({dtype, {kTokens, channels}})},
         {"weight", random.array({dtype, {channels, 4}})},
         {"bias", random.array({dtype, {channels}})},
         {"starts",
          Array::from_integers({DType::int64, {3}}, std::array<std::int64_t, 3>{0, 5000, kTokens})},
         {"positions", Array::from_integers({DType::int64, {kTokens, 1}}, positions)}});
  }
  return problem;
}

/// `tensors` is how many of the size of x the operation must read or write. A memcpy's are 2.
void movement(benchmark::State& state, DType dtype, double tensors, const Operation& operation) {
  const Problem problem = make_problem(dtype);
  const Algorithm algorithm{
      .describe = [&](const Rank& rank, const Parameters&, const Tensors& in) {
        for (int i = 0; i < kRepeats; ++i) operation(rank, in);
        return Tensors{};
      }};
  const auto threads = static_cast<int>(std::thread::hardware_concurrency());
  const simulate::Backend backend({.threads = threads});
  const std::int64_t size_bytes = kRanks * problem.inputs.front().at("x").type().size_bytes();
  double ours_seconds = std::numeric_limits<double>::infinity();
  double copy_seconds = ours_seconds;
  while (state.KeepRunning()) {
    ours_seconds =
        std::min(ours_seconds, best_seconds([&] { backend.run(algorithm, problem); }) / kRepeats);
    copy_seconds = std::min(copy_seconds, memcpy_seconds(size_bytes, threads));
    state.SetIterationTime(ours_seconds);
  }
  state.counters["GB/s"] = tensors * static_cast<double>(size_bytes) / ours_seconds / 1e9;
  state.counters["of_memcpy"] = tensors / 2 * copy_seconds / ours_seconds;
}

void all_to_all(const Rank& rank, const Tensors& in) {
  const std::vector<std::int64_t> rows(kRanks, kTokens / kRanks);
  rank.world().all_to_all(in.at("x"), rows, rows);
}

void all_gather(const Rank& rank, const Tensors& in) { rank.world().all_gather(in.at("x")); }

void reduce_scatter(const Rank& rank, const Tensors& in) {
  rank.world().reduce_scatter(reshape(in.at("x"), {kRanks, kTokens / kRanks, kChannels}));
}

/// As Ulysses does before an all-to-all.
void swap_axes(const Rank& /*rank*/, const Tensors& in) {
  swap_leading_axes(reshape(in.at("x"), {kTokens, 8, kChannels / 8}));
}

void segments(const Rank& /*rank*/, const Tensors& in) {
  constexpr std::int64_t kSegments = 1024;
  std::vector<std::int64_t> order(kSegments);
  for (std::int64_t i = 0; i < kSegments; ++i) order[i] = i * 33 % kSegments;
  gather_segments(in.at("x"), std::vector(kSegments, kTokens / kSegments), order);
}

void dispatch_rows(const Rank& /*rank*/, const Tensors& in) {
  dispatch(in.at("x"), in.at("positions"));
}

ConvShard shard_of(const Tensors& in) {
  return {in.at("x"), 0, slice(in.at("x"), 0, 0, 0), in.at("starts")};
}

ConvLayer layer_of(const Tensors& in) { return {in.at("weight"), in.at("bias"), Activation::silu}; }

void conv(const Rank& /*rank*/, const Tensors& in) { convolve(shard_of(in), layer_of(in)); }

void conv_backward(const Rank& /*rank*/, const Tensors& in) {
  convolve_backward(in.at("grad"), shard_of(in), layer_of(in));
}

void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(3)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(movement, all_to_all, DType::float32, 2, all_to_all)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, all_gather, DType::float32, 2, all_gather)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, reduce_scatter, DType::float32, 1 + (1.0 / kRanks), reduce_scatter)
    ->Apply(in_turns);
BENCHMARK_CAPTURE(movement, swap_axes, DType::float32, 2, swap_axes)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, gather_segments, DType::float32, 2, segments)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, dispatch, DType::float32, 2, dispatch_rows)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, conv, DType::float32, 2, conv)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, conv_backward, DType::float32, 3, conv_backward)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, conv_bfloat16, DType::bfloat16, 2, conv)->Apply(in_turns);
BENCHMARK_CAPTURE(movement, conv_backward_bfloat16, DType::bfloat16, 3, conv_backward)
    ->Apply(in_turns);

}  // namespace
}  // namespace twinrank::benchmarks
