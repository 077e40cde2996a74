// How the `twinrank` command's time and memory scale. Each workload runs at two sizes, the larger
// of which has about ten times the work, so a time ratio near 10 means linear scaling.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "stopwatch.h"
#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

/// The commands are templates. {size} is the size that varies, {fixture} is a temporary HDF5
/// file of tensors, and {cluster} is a cluster file whose kernel times have random jitter. If the
/// size is a number of ranks, {dp} makes rings of 64 ranks, and {seq} gives each rank of a single
/// ring 16 tokens.
struct ScalingCase {
  /// Commands that run first, untimed.
  std::vector<const char*> set_up;
  const char* timed = "";
  /// The two sizes.
  std::int64_t small = 0;
  std::int64_t large = 0;
  /// The work is proportional to this power of the size: 2 for attention's sequence length.
  int power = 1;
};

struct ProcessCost {
  double seconds = 0;
  double peak_megabytes = 0;
};

std::optional<ProcessCost> cost_at(const ScalingCase& scaling, std::int64_t size) {
  const std::string fixture = temporary_path(".h5");
  const std::string cluster = temporary_path(".toml");
  std::ofstream(cluster) << "base = 'dgx-h100'\njitter = 0.02\n";
  const auto run = [&](const char* command) {
    return peak_megabytes_of(words_in(fmt::format(
        fmt::runtime(command), fmt::arg("size", size), fmt::arg("fixture", fixture),
        fmt::arg("dp", size / 64), fmt::arg("seq", size * 16), fmt::arg("cluster", cluster))));
  };
  std::optional<double> megabytes;
  double seconds = 0;
  if (std::ranges::all_of(scaling.set_up,
                          [&](const char* each) { return run(each).has_value(); })) {
    seconds = seconds_for([&] { megabytes = run(scaling.timed); });
  }
  std::filesystem::remove(fixture);
  std::filesystem::remove(cluster);
  return megabytes ? std::optional(ProcessCost{seconds, *megabytes}) : std::nullopt;
}

void growth(benchmark::State& state, const ScalingCase& scaling) {
  while (state.KeepRunning()) {
    const std::optional<ProcessCost> small = cost_at(scaling, scaling.small);
    const std::optional<ProcessCost> large = cost_at(scaling, scaling.large);
    if (!small || !large) {
      state.SkipWithError("twinrank failed");
      return;
    }
    state.SetIterationTime(large->seconds);
    state.counters["work_ratio"] = std::pow(
        static_cast<double>(scaling.large) / static_cast<double>(scaling.small), scaling.power);
    state.counters["time_ratio"] = large->seconds / small->seconds;
    state.counters["memory_ratio"] = large->peak_megabytes / small->peak_megabytes;
    state.counters["peak_MB"] = large->peak_megabytes;
  }
}

constexpr const char* kOneRing =
    "generate ring-attention-backward --world {size} -o {fixture} --set seq={seq} heads=2 "
    "head_dim=32";
constexpr const char* kManyRings =
    "generate ring-attention-backward --world {size} -o {fixture} --set dp={dp} seq=1024 heads=2 "
    "head_dim=32";
constexpr const char* kLongRing =
    "generate ring-attention-backward --world 8 -o {fixture} --set seq={size} heads=4 head_dim=64 "
    "causal=1 dtype=bfloat16";
constexpr const char* kMoeFixture =
    "generate moe --world 8 -o {fixture} --set tokens={size} hidden=1024 intermediate=1024";
constexpr const char* kJagged =
    "generate jagged-all-to-all --world 32 -o {fixture} --set batch={size}";
constexpr const char* kRingEstimate =
    "estimate ring-attention-backward --world {size} --cluster {cluster} --set dp={dp} seq=524288 "
    "heads=32 kv_heads=8 head_dim=128 causal=1 layout=zigzag dtype=bfloat16";

BENCHMARK_CAPTURE(
    growth, one_ring,
    ScalingCase{
        .set_up = {kOneRing}, .timed = "run {fixture}", .small = 324, .large = 1024, .power = 2})
    ->Apply(once);
BENCHMARK_CAPTURE(
    growth, many_rings,
    ScalingCase{.set_up = {kManyRings}, .timed = "run {fixture}", .small = 1664, .large = 16384})
    ->Apply(once);
BENCHMARK_CAPTURE(
    growth, experts,
    ScalingCase{.set_up = {kMoeFixture}, .timed = "run {fixture}", .small = 205, .large = 2048})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, jagged,
                  ScalingCase{
                      .set_up = {kJagged}, .timed = "run {fixture}", .small = 205, .large = 2048})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, generate, ScalingCase{.timed = kManyRings, .small = 1664, .large = 16384})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, compare,
                  ScalingCase{.set_up = {kManyRings},
                              .timed = "compare {fixture} {fixture}",
                              .small = 1664,
                              .large = 16384})
    ->Apply(once);
// The stored outputs round as tensor cores do, and are validated in plain float32 (`portable`).
// Their bits then differ, so `validate` must also compute its float64 reference.
BENCHMARK_CAPTURE(growth, validate,
                  ScalingCase{
                      .set_up = {kLongRing, "run {fixture} --arithmetic hopper -o {fixture}"},
                      .timed = "validate {fixture} --arithmetic portable --rounding default",
                      .small = 1296,
                      .large = 4096,
                      .power = 2})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, estimate_with_jitter,
                  ScalingCase{.timed = kRingEstimate, .small = 13056, .large = 131072})
    ->Apply(once);

}  // namespace
}  // namespace twinrank::benchmarks
