// The `twinrank` command on many ranks: `run` with tiny shards, and `estimate` at realistic sizes.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "stopwatch.h"
#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

/// Ring attention with 16 tokens per rank and 2 heads of dimension 32. The attention is not causal,
/// so every rank computes at every step.
void ring_backward(benchmark::State& state) {
  const std::int64_t world = state.range(0);
  const std::int64_t dp = state.range(1);
  const std::string path = temporary_path(".h5");
  if (!peak_megabytes_of({"generate", "ring-attention-backward", "--world", fmt::to_string(world),
                          "-o", path, "--set", fmt::format("dp={}", dp),
                          fmt::format("seq={}", 16 * world / dp), "heads=2", "head_dim=32"})) {
    state.SkipWithError("twinrank generate failed");
  }
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    state.SetIterationTime(seconds_for([&] { peak_megabytes = peak_megabytes_of({"run", path}); }));
    if (!peak_megabytes) state.SkipWithError("twinrank run failed");
    state.counters["peak_MB"] = peak_megabytes.value_or(0);
  }
  std::filesystem::remove(path);
}

BENCHMARK(ring_backward)
    ->ArgNames({"world", "dp"})
    ->Args({1024, 1})
    ->Args({16384, 256})
    ->Apply(once);

/// `cluster` holds the TOML lines that override the dgx-h100 preset.
void estimate(benchmark::State& state, const char* cluster, const std::string& arguments) {
  const std::string path = temporary_path(".toml");
  std::ofstream(path) << "base = 'dgx-h100'\n" << cluster;
  std::vector<std::string> words = words_in("estimate " + arguments);
  words.insert(words.end(), {"--cluster", path});
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    state.SetIterationTime(seconds_for([&] { peak_megabytes = peak_megabytes_of(words); }));
    if (!peak_megabytes) state.SkipWithError("twinrank estimate failed");
    state.counters["peak_MB"] = peak_megabytes.value_or(0);
  }
  std::filesystem::remove(path);
}

constexpr const char* kRing =
    "ring-attention-backward --world 131072 --set dp=2048 seq=524288 heads=32 kv_heads=8 "
    "head_dim=128 causal=1 layout=zigzag dtype=bfloat16";
constexpr const char* kMoe =
    "moe --world 16384 --set dp=64 tokens=4096 hidden=7168 intermediate=2048 num_experts=256 "
    "top_k=8 skew=1 dtype=bfloat16";

BENCHMARK_CAPTURE(estimate, ring, "", kRing)->Apply(once);
// With jitter no two ranks are alike, so all 131,072 must be timed separately.
BENCHMARK_CAPTURE(estimate, ring_with_jitter, "jitter = 0.02", kRing)->Apply(once);
BENCHMARK_CAPTURE(estimate, moe, "", kMoe)->Apply(once);
BENCHMARK_CAPTURE(estimate, deepep, "",
                  std::string(kMoe) +
                      " scoring_func=sigmoid n_group=8 topk_group=4 dispatcher=deepep")
    ->Apply(once);

// One large group, with no data parallelism, so that no two ranks of a ring or an MoE are alike.
constexpr const char* kRingSizes =
    " --world 2048 --set seq=8M heads=32 kv_heads=8 head_dim=128 causal=1 dtype=bfloat16";
constexpr const char* kWideMoe =
    "moe --world 2048 --set tokens=4096 hidden=7168 intermediate=2048 top_k=8 skew=1 "
    "dtype=bfloat16 backward=1";

/// Also reports the bound on the error of approximate sharing, which is 0 if there is none.
void one_group(benchmark::State& state, const std::string& arguments) {
  const std::string path = temporary_path(".json");
  const std::vector<std::string> words =
      words_in(fmt::format("estimate {} --cluster dgx-h100 --json", arguments));
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    state.SetIterationTime(seconds_for([&] { peak_megabytes = peak_megabytes_of(words, path); }));
    if (!peak_megabytes) {
      state.SkipWithError("twinrank estimate failed");
      break;
    }
    state.counters["peak_MB"] = *peak_megabytes;
    const nlohmann::json report = nlohmann::json::parse(std::ifstream(path));
    state.counters["error_bound_%"] = 100 * report["solver"]["error_bound"].get<double>();
  }
  std::filesystem::remove(path);
}

BENCHMARK_CAPTURE(one_group, ring_forward, std::string("ring-attention-forward") + kRingSizes)
    ->Apply(once);
BENCHMARK_CAPTURE(one_group, ring_backward, std::string("ring-attention-backward") + kRingSizes)
    ->Apply(once);
BENCHMARK_CAPTURE(one_group, zigzag_backward,
                  std::string("ring-attention-backward") + kRingSizes + " layout=zigzag")
    ->Apply(once);
BENCHMARK_CAPTURE(one_group, moe, kWideMoe)->Apply(once);
BENCHMARK_CAPTURE(one_group, deepep, std::string(kWideMoe) + " dispatcher=deepep")->Apply(once);
BENCHMARK_CAPTURE(one_group, jagged,
                  "jagged-all-to-all --world 8192 --set batch=512 mean_length=20 weights=1")
    ->Apply(once);

/// A trace lists every rank's kernels and messages. This times saving one, and "pricing" it, which
/// is estimating from the saved file. Both times are given as ratios to a direct estimate.
void saved_trace(benchmark::State& state, const std::string& arguments) {
  const std::string path = temporary_path(".trace");
  const auto seconds_of = [&](const std::string& command) {
    return best_seconds([&] {
      if (!peak_megabytes_of(words_in(command))) state.SkipWithError("twinrank estimate failed");
    });
  };
  while (state.KeepRunning()) {
    const double direct = seconds_of(fmt::format("estimate {} --cluster dgx-h100", arguments));
    const double saving = seconds_of(fmt::format("estimate {} --save-trace {}", arguments, path));
    const double pricing = seconds_of(fmt::format("estimate {} --cluster dgx-h100", path));
    state.SetIterationTime(pricing);
    state.counters["saving_ratio"] = saving / direct;
    state.counters["pricing_ratio"] = pricing / direct;
    state.counters["file_MB"] = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
  }
  std::filesystem::remove(path);
}

BENCHMARK_CAPTURE(saved_trace, ring, kRing)->Apply(once);
BENCHMARK_CAPTURE(saved_trace, moe, kMoe)->Apply(once);

}  // namespace
}  // namespace twinrank::benchmarks
