// Whole `twinrank` processes with a tenth of the work, and with all of it.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "stopwatch.h"
#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

/// In its commands, {0} is the size, {1} a fixture, {2} the size over 64, {3} the size times 16,
/// and {4} a cluster with jitter.
struct Growing {
  std::vector<const char*> set_up;
  const char* timed = "";
  std::int64_t small = 0;
  std::int64_t whole = 0;
  /// The work goes with this power of the size.
  int power = 1;
};

struct Cost {
  double seconds = 0;
  double peak_megabytes = 0;
};

std::optional<Cost> cost_at(const Growing& growing, std::int64_t size) {
  const std::string fixture = temporary_path(".h5");
  const std::string cluster = temporary_path(".toml");
  std::ofstream(cluster) << "base = 'dgx-h100'\njitter = 0.02\n";
  const auto run = [&](const char* command) {
    return peak_megabytes_of(
        words_in(fmt::format(fmt::runtime(command), size, fixture, size / 64, size * 16, cluster)));
  };
  std::optional<double> megabytes;
  double seconds = 0;
  if (std::ranges::all_of(growing.set_up,
                          [&](const char* each) { return run(each).has_value(); })) {
    seconds = seconds_for([&] { megabytes = run(growing.timed); });
  }
  std::filesystem::remove(fixture);
  std::filesystem::remove(cluster);
  return megabytes ? std::optional(Cost{seconds, *megabytes}) : std::nullopt;
}

void growth(benchmark::State& state, const Growing& growing) {
  while (state.KeepRunning()) {
    const std::optional<Cost> small = cost_at(growing, growing.small);
    const std::optional<Cost> whole = cost_at(growing, growing.whole);
    if (!small || !whole) {
      state.SkipWithError("twinrank failed");
      return;
    }
    state.SetIterationTime(whole->seconds);
    state.counters["work_ratio"] = std::pow(
        static_cast<double>(growing.whole) / static_cast<double>(growing.small), growing.power);
    state.counters["time_ratio"] = whole->seconds / small->seconds;
    state.counters["memory_ratio"] = whole->peak_megabytes / small->peak_megabytes;
    state.counters["peak_MB"] = whole->peak_megabytes;
  }
}

constexpr const char* kOneRing =
    "generate ring-attention-backward --world {0} -o {1} --set seq={3} heads=2 head_dim=32";
constexpr const char* kManyRings =
    "generate ring-attention-backward --world {0} -o {1} --set dp={2} seq=1024 heads=2 head_dim=32";
constexpr const char* kLongRing =
    "generate ring-attention-backward --world 8 -o {1} --set seq={0} heads=4 head_dim=64 causal=1 "
    "dtype=bfloat16";
constexpr const char* kExperts =
    "generate moe --world 8 -o {1} --set tokens={0} hidden=1024 intermediate=1024";
constexpr const char* kJagged = "generate jagged-all-to-all --world 32 -o {1} --set batch={0}";
constexpr const char* kRingEstimate =
    "estimate ring-attention-backward --world {0} --cluster {4} --set dp={2} seq=524288 heads=32 "
    "kv_heads=8 head_dim=128 causal=1 layout=zigzag dtype=bfloat16";

BENCHMARK_CAPTURE(growth, one_ring, Growing{{kOneRing}, "run {1}", 324, 1024, 2})->Apply(once);
BENCHMARK_CAPTURE(growth, many_rings, Growing{{kManyRings}, "run {1}", 1664, 16384})->Apply(once);
BENCHMARK_CAPTURE(growth, experts, Growing{{kExperts}, "run {1}", 205, 2048})->Apply(once);
BENCHMARK_CAPTURE(growth, jagged, Growing{{kJagged}, "run {1}", 205, 2048})->Apply(once);
BENCHMARK_CAPTURE(growth, generate, Growing{{}, kManyRings, 1664, 16384})->Apply(once);
BENCHMARK_CAPTURE(growth, compare, Growing{{kManyRings}, "compare {1} {1}", 1664, 16384})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, validate,
                  Growing{{kLongRing, "run {1} --arithmetic hopper -o {1}"},
                          "validate {1} --arithmetic portable --rounding default",
                          1296,
                          4096,
                          2})
    ->Apply(once);
BENCHMARK_CAPTURE(growth, estimate_with_jitter, Growing{{}, kRingEstimate, 13056, 131072})
    ->Apply(once);

}  // namespace
}  // namespace twinrank::benchmarks
