// How much faster attention runs when a window or packed documents hide most of its tiles. Each
// mask is timed alternately with full causal attention, so that both see the same load on the host.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "stopwatch.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::benchmarks {
namespace {

constexpr int kAttentionRanks = 8;
constexpr std::int64_t kAttentionTokens = 8192;

Problem causal_attention(const Algorithm& algorithm, const Parameters& layout,
                         const Parameters& mask) {
  Parameters settings{{"seq", kAttentionTokens}, {"heads", 8}, {"head_dim", 64}, {"causal", 1}};
  for (const Parameters& more : {layout, mask}) {
    for (const auto& [name, value] : more.values()) settings.set(name, value);
  }
  return generate(make_workload(algorithm, kAttentionRanks, settings), /*seed=*/1,
                  simulate::Backend());
}

void masked_attention(benchmark::State& state, const char* name, const Parameters& layout,
                      const Parameters& mask) {
  const Algorithm& algorithm = find_algorithm(name);
  const Problem masked = causal_attention(algorithm, layout, mask);
  const Problem full = causal_attention(algorithm, layout, /*mask=*/{});
  const simulate::Backend backend;
  double masked_seconds = std::numeric_limits<double>::infinity();
  double full_seconds = masked_seconds;
  while (state.KeepRunning()) {
    masked_seconds =
        std::min(masked_seconds, best_seconds([&] { backend.run(algorithm, masked); }));
    full_seconds = std::min(full_seconds, best_seconds([&] { backend.run(algorithm, full); }));
    state.SetIterationTime(masked_seconds);
  }
  state.counters["speedup_over_causal"] = full_seconds / masked_seconds;
}

void register_masks(const std::string& label, const char* algorithm, const Parameters& layout) {
  const Named<Parameters> masks{
      {"window", {{"sliding_window", kAttentionTokens / 8}}},
      {"documents", {{"document_lengths", std::vector(8, kAttentionTokens / 8)}}}};
  for (const auto& [mask_name, mask] : masks) {
    const std::string name = fmt::format("masked_attention/{}/{}", label, mask_name);
    benchmark::RegisterBenchmark(name.c_str(), masked_attention, algorithm, layout, mask)
        ->Iterations(2)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
}

[[maybe_unused]] const bool kMasksAreRegistered = [] {
  register_masks("ring_forward", "ring-attention-forward", {});
  register_masks("ring_backward", "ring-attention-backward", {});
  register_masks("zigzag_forward", "ring-attention-forward", {{"layout", "zigzag"}});
  register_masks("zigzag_backward", "ring-attention-backward", {{"layout", "zigzag"}});
  register_masks("ulysses_both_passes", "ulysses-attention", {{"backward", 1}});
  return true;
}();

}  // namespace
}  // namespace twinrank::benchmarks
