// How fast the cost model itself runs, both alone and against SMPI, SimGrid's MPI simulator, on the
// same messages.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numeric>

#include "message_sizes.h"
#include "stopwatch.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/text_file.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::benchmarks {
namespace {

constexpr double kLinkBytesPerSecond = 50e9;
constexpr double kLatencySeconds = 2e-6;

constexpr std::int64_t kFloatBytes = 4;

/// A cluster that SMPI can model identically: one GPU per node, all on one switch, with links that
/// reach their full rate. NVLink is never used, so its rate is a placeholder.
Cluster one_switch() {
  return {.name = "switch",
          .nvlink_bytes_per_second = 1,
          .nic_bytes_per_second = kLinkBytesPerSecond,
          .nodes_per_leaf = kMaxWorldSize,
          .gpu = data::find_cluster("dgx-h100").gpu,
          .network = {.send_seconds = kLatencySeconds}};
}

void shift_around_ring(const Rank& rank, const Tensor& block) {
  const Group ring = rank.world();
  Tensor held = block;
  for (int step = 1; step < ring.size(); ++step) held = ring.shift(held, 1);
}

/// The all-to-all's send or receive splits for one rank, in float32 elements.
std::vector<std::int64_t> uneven_splits(int rank, int ranks, bool sends) {
  std::vector<std::int64_t> rows(ranks);
  for (int peer = 0; peer < ranks; ++peer)
    rows[peer] = (sends ? uneven_bytes(rank, peer) : uneven_bytes(peer, rank)) / kFloatBytes;
  return rows;
}

/// Predicts the traffic that smpi_peer.cpp makes: a ring of shifts, or else one uneven all-to-all.
/// `folding` says how far ranks that do the same work are simulated only once.
Prediction predict_pattern(bool is_ring, int ranks, simulate::Folding folding) {
  const Algorithm algorithm{
      .describe = [=](const Rank& rank, const Parameters&, const Tensors& in) {
        if (is_ring) {
          shift_around_ring(rank, in.at("x"));
        } else {
          rank.world().all_to_all(in.at("x"), uneven_splits(rank.index(), ranks, /*sends=*/true),
                                  uneven_splits(rank.index(), ranks, /*sends=*/false));
        }
        return Tensors{};
      }};
  const auto input_types = [=](int rank) {
    const std::vector<std::int64_t> rows = is_ring ? std::vector{kRingBytes / kFloatBytes}
                                                   : uneven_splits(rank, ranks, /*sends=*/true);
    return TensorTypes{{"x", {DType::float32, {std::reduce(rows.begin(), rows.end())}}}};
  };
  return simulate::estimate(algorithm, {.world_size = ranks, .input_types = input_types},
                            one_switch(), {.folding = folding});
}

#ifdef TWINRANK_SMPI_PEER

struct SmpiRun {
  /// How long smpirun took.
  double wall_seconds = 0;
  /// The simulated time at which the last rank finished, or 0 if smpirun failed.
  double finish_seconds = 0;
};

/// A message crosses two links in SMPI, so each link has half the latency. The --cfg flags select
/// plain max-min sharing, without SimGrid's corrections for TCP.
SmpiRun run_smpi(bool is_ring, int ranks) {
  const std::filesystem::path platform =
      std::filesystem::temp_directory_path() / "twinrank-switch.xml";
  data::write_text(platform, fmt::format(R"(<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1"><cluster id="switch" prefix="n" suffix="" radical="0-{}" speed="1Gf"
  bw="{}Bps" lat="{}s" sharing_policy="SPLITDUPLEX"/></platform>
)",
                                         ranks - 1, kLinkBytesPerSecond, kLatencySeconds / 2));
  const std::string command = fmt::format(
      "smpirun -np {} -platform '{}' --log=root.thres:error --cfg=network/model:CM02 "
      "--cfg=network/crosstraffic:0 --cfg=network/TCP-gamma:0 --cfg=smpi/simulate-computation:no "
      "--cfg=smpi/privatization:no '" TWINRANK_SMPI_PEER "' {}",
      ranks, platform.string(), is_ring ? "ring" : "all-to-all");
  SmpiRun run;
  run.wall_seconds = seconds_for([&] {
    std::FILE* output = popen(command.c_str(), "r");
    if (output == nullptr) return;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): our own program prints them.
    for (double seconds = 0; std::fscanf(output, "%lf", &seconds) == 1;)
      run.finish_seconds = std::max(run.finish_seconds, seconds);
    if (pclose(output) != 0) run.finish_seconds = 0;
  });
  std::filesystem::remove(platform);
  return run;
}

/// To match SMPI's work, twinrank times every rank and every message separately. `speedup` is with
/// `--folding none`, which also records every rank's program. `speedup_folded` is with `--folding
/// programs`, which records identical ranks once.
void versus_smpi(benchmark::State& state) {
  const bool is_ring = state.range(0) != 0;
  const auto ranks = static_cast<int>(state.range(1));
  while (state.KeepRunning()) {
    Prediction ours;
    const double unfolded_seconds =
        best_seconds([&] { ours = predict_pattern(is_ring, ranks, simulate::Folding::none); });
    const double folded_seconds =
        best_seconds([&] { predict_pattern(is_ring, ranks, simulate::Folding::programs); });
    const SmpiRun theirs = run_smpi(is_ring, ranks);
    if (theirs.finish_seconds == 0) state.SkipWithError("smpirun failed");
    state.SetIterationTime(unfolded_seconds);
    state.counters["SMPI_s"] = theirs.wall_seconds;
    state.counters["speedup"] = theirs.wall_seconds / unfolded_seconds;
    state.counters["speedup_folded"] = theirs.wall_seconds / folded_seconds;
    // How far twinrank's predicted time is from SMPI's.
    state.counters["finish_gap_%"] =
        100 * ((std::chrono::duration<double>(ours.time).count() / theirs.finish_seconds) - 1);
  }
}

#else

void versus_smpi(benchmark::State& state) {
  state.SkipWithError("skipped, because SimGrid was not found");
}

#endif

BENCHMARK(versus_smpi)
    ->ArgNames({"ring", "ranks"})
    ->Args({1, 1024})
    ->Args({0, 128})
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kSecond);

/// Messages that all share links. 512 ranks are the most for which each message is a flow, which is
/// the worst case for the max-min solver. On 1,024 ranks they advance in lockstep.
void uneven_all_to_all(benchmark::State& state) {
  while (state.KeepRunning()) {
    const Prediction prediction = predict_pattern(
        /*is_ring=*/false, static_cast<int>(state.range(0)), simulate::Folding::none);
    state.counters["error_bound_%"] = 100 * prediction.solver.error_bound;
  }
}

BENCHMARK(uneven_all_to_all)->Arg(512)->Arg(1024)->Iterations(1)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace twinrank::benchmarks
