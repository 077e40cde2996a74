// Times the `twinrank plan` command, which searches every parallel layout of up to 16,384 GPUs.

#include <benchmark/benchmark.h>

#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

void plan_search(benchmark::State& state, const char* model, const char* sequence_tokens,
                 const char* tokens_per_step) {
  while (state.KeepRunning()) {
    const std::optional<double> megabytes =
        peak_megabytes_of({"plan", model, "--cluster", "dgx-h100", "--seq", sequence_tokens,
                           "--tokens-per-step", tokens_per_step, "--threads", "2"});
    if (!megabytes) state.SkipWithError("twinrank failed");
    state.counters["peak_MB"] = megabytes.value_or(0);
  }
}

void once_in_wall_time(benchmark::internal::Benchmark* search) {
  search->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(plan_search, llama_3_405b, "llama-3-405b", "8K", "16M")->Apply(once_in_wall_time);
BENCHMARK_CAPTURE(plan_search, long_context, "llama-3-405b", "1M", "16M")->Apply(once_in_wall_time);
BENCHMARK_CAPTURE(plan_search, experts, "qwen3-235b-a22b", "8K", "16M")->Apply(once_in_wall_time);

}  // namespace
}  // namespace twinrank::benchmarks
