// Times the `twinrank plan` command, which searches every parallel layout of up to 16,384 GPUs.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <boost/algorithm/string.hpp>

#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

/// `arguments` are those of `twinrank plan`, with spaces between them.
void plan_search(benchmark::State& state, const char* arguments) {
  std::vector<std::string> words;
  boost::split(words, fmt::format("plan {} --threads 2", arguments), boost::is_space());
  while (state.KeepRunning()) {
    const std::optional<double> megabytes = peak_megabytes_of(words);
    if (!megabytes) state.SkipWithError("twinrank failed");
    state.counters["peak_MB"] = megabytes.value_or(0);
  }
}

void once_in_wall_time(benchmark::internal::Benchmark* search) {
  search->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(plan_search, llama_3_405b,
                  "llama-3-405b --cluster dgx-h100 --seq 8K --tokens-per-step 16M")
    ->Apply(once_in_wall_time);
BENCHMARK_CAPTURE(plan_search, long_context,
                  "llama-3-405b --cluster dgx-h100 --seq 1M --tokens-per-step 16M")
    ->Apply(once_in_wall_time);
BENCHMARK_CAPTURE(
    plan_search, racks,
    "llama-3-70b --cluster gb200-nvl72 --seq 8K --tokens-per-step 4M --step-budget 10s")
    ->Apply(once_in_wall_time);
BENCHMARK_CAPTURE(
    plan_search, deepseek_v3,
    "deepseek-v3 --cluster dgx-h100,gb200-nvl72 --price 2.5,6 --precision fp8 --seq 4K "
    "--tokens-per-step 60M --total-tokens 14T --deadline 60d --mtbf 50000h")
    ->Apply(once_in_wall_time);

}  // namespace
}  // namespace twinrank::benchmarks
