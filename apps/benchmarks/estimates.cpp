// The cost model's own speed, alone and beside SimGrid's SMPI on the same messages.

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

/// One switch, with a link in each direction for every rank, and no losses.
Cluster one_switch() {
  return {.name = "switch",
          .nvlink_bytes_per_second = 1,
          .nic_bytes_per_second = kLinkBytesPerSecond,
          .nodes_per_leaf = kMaxWorldSize,
          .gpu = data::find_cluster("dgx-h100").gpu,
          .network = {.send_seconds = kLatencySeconds}};
}

void pass_round_a_ring(const Rank& rank, const Tensor& block) {
  const Group ring = rank.world();
  Tensor held = block;
  for (int step = 1; step < ring.size(); ++step) held = ring.shift(held, 1);
}

std::vector<std::int64_t> uneven_rows(int rank, int ranks, bool sends) {
  std::vector<std::int64_t> rows(ranks);
  for (int peer = 0; peer < ranks; ++peer)
    rows[peer] = (sends ? uneven_bytes(rank, peer) : uneven_bytes(peer, rank)) / 4;
  return rows;
}

Prediction predict_pattern(bool is_ring, int ranks, simulate::Folding folding) {
  const Algorithm algorithm{
      .describe = [=](const Rank& rank, const Parameters&, const Tensors& in) {
        if (is_ring) {
          pass_round_a_ring(rank, in.at("x"));
        } else {
          rank.world().all_to_all(in.at("x"), uneven_rows(rank.index(), ranks, true),
                                  uneven_rows(rank.index(), ranks, false));
        }
        return Tensors{};
      }};
  const auto input_types = [=](int rank) {
    const std::vector<std::int64_t> rows =
        is_ring ? std::vector{kRingBytes / 4} : uneven_rows(rank, ranks, true);
    return TensorTypes{{"x", {DType::float32, {std::reduce(rows.begin(), rows.end())}}}};
  };
  return simulate::estimate(algorithm, {.world_size = ranks, .input_types = input_types},
                            one_switch(), {.folding = folding});
}

#ifdef TWINRANK_SMPI_PEER

struct PeerRun {
  double wall_seconds = 0;
  double finish_seconds = 0;
};

PeerRun run_smpi(bool is_ring, int ranks) {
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
      "--cfg=network/crosstraffic:0 "
      "--cfg=network/TCP-gamma:0 --cfg=smpi/simulate-computation:no --cfg=smpi/privatization:no "
      "'" TWINRANK_SMPI_PEER "' {}",
      ranks, platform.string(), is_ring ? "ring" : "all-to-all");
  PeerRun run;
  run.wall_seconds = seconds_for([&] {
    std::FILE* output = popen(command.c_str(), "r");
    if (output == nullptr) return;
    for (double seconds = 0; std::fscanf(output, "%lf", &seconds) == 1;)
      run.finish_seconds = std::max(run.finish_seconds, seconds);
    if (pclose(output) != 0) run.finish_seconds = 0;
  });
  std::filesystem::remove(platform);
  return run;
}

/// Every rank has its own clock and every message its own flow. The first ratio also runs every
/// rank's description, and the second only those that differ.
void beside_smpi(benchmark::State& state) {
  const bool is_ring = state.range(0) != 0;
  const auto ranks = static_cast<int>(state.range(1));
  while (state.KeepRunning()) {
    Prediction ours;
    const double unshared =
        best_seconds([&] { ours = predict_pattern(is_ring, ranks, simulate::Folding::none); });
    const double shared =
        best_seconds([&] { predict_pattern(is_ring, ranks, simulate::Folding::programs); });
    const PeerRun theirs = run_smpi(is_ring, ranks);
    if (theirs.finish_seconds == 0) state.SkipWithError("smpirun failed");
    state.SetIterationTime(unshared);
    state.counters["SMPI_s"] = theirs.wall_seconds;
    state.counters["times_SMPI"] = theirs.wall_seconds / unshared;
    state.counters["sharing_programs"] = theirs.wall_seconds / shared;
    state.counters["finish_gap_%"] =
        100 * ((std::chrono::duration<double>(ours.time).count() / theirs.finish_seconds) - 1);
  }
}

#else

void beside_smpi(benchmark::State& state) {
  state.SkipWithError("skipped, as SimGrid was not found");
}

#endif

BENCHMARK(beside_smpi)
    ->ArgNames({"ring", "ranks"})
    ->Args({1, 1024})
    ->Args({0, 128})
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kSecond);

void uneven_all_to_all(benchmark::State& state) {
  while (state.KeepRunning()) {
    const Prediction prediction =
        predict_pattern(false, static_cast<int>(state.range(0)), simulate::Folding::none);
    state.counters["error_bound_%"] = 100 * prediction.solver.error_bound;
  }
}

BENCHMARK(uneven_all_to_all)->Arg(1024)->Iterations(1)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace twinrank::benchmarks
