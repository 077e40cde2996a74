#pragma once

// Running an algorithm on simulated ranks, and predicting its time and memory on a cluster. An
// algorithm's "description" is the code that each rank runs, and a "step" is one kernel or
// communication call of that code.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/trace.h"

namespace twinrank::simulate {

constexpr int kMaxThreads = 1024;

/// No option changes a single bit of the outputs.
struct Options {
  /// 0 uses every core.
  int threads = 0;
  /// One of `simd_targets()`. Empty picks the fastest.
  std::string simd_target;
  /// Schedules ranks and their steps in a random order, which the same seed replays.
  std::optional<std::uint64_t> schedule_seed;
  /// Also predicts the run's time on this cluster, with the sizes that the data really gives, such
  /// as an MoE's routing. For that, the descriptions run once more, without values.
  std::optional<Cluster> cluster;
  /// Also records a digest of every operation.
  bool digests = false;
  /// Called with the approximate fraction of the run that is done, from 0 to 1. It is not called if
  /// the number of steps depends on the data.
  std::function<void(double)> progress;
};

/// The instruction sets that this machine can run the kernels with, fastest first.
std::vector<std::string> simd_targets();

/// Runs any number of ranks in this process, on the CPU.
class Backend final : public twinrank::Backend {
 public:
  /// Throws InputError for an option out of range, and ResourceError for a target that this
  /// machine lacks.
  explicit Backend(Options options = {});

  /// A few ranks' descriptions first run alone, so that a problem that cannot fit in memory is
  /// refused at once, with ResourceError.
  Results run(const Algorithm& algorithm, const Problem& problem) const override;

  /// Runs the problem, and gives its trace. Sizes that depend on the data, such as an MoE's
  /// routing, are then the real ones.
  Trace record_trace(const Algorithm& algorithm, const Problem& problem) const;

 private:
  Options options_;
};

/// How an estimate uses the symmetry between ranks. Folding makes the estimate faster to compute,
/// and does not change the prediction beyond rounding.
///
/// - `none`: every rank's description is run, and every rank is simulated in time.
/// - `programs`: ranks that are proved to run the same steps share one recorded program.
/// - `clocks`: also, ranks that are proved to have the same timeline are simulated only once.
enum class Folding : std::uint8_t { none, programs, clocks };

struct EstimateOptions {
  Folding folding = Folding::clocks;
  /// Always solves the sharing of links exactly. That takes time quadratic in the number of flows.
  bool exact = false;
  /// If not 0, `Prediction::trace` gets the timeline of this many of the first ranks, of the
  /// slowest rank, and of the critical path. Ranks that were folded into others are left out.
  int trace_ranks = 0;
};

/// Predicts time and memory without computing, or allocating, any value. Throws Fault if the ranks
/// deadlock or disagree.
Prediction estimate(const Algorithm& algorithm, const Workload& workload, const Cluster& cluster,
                    const EstimateOptions& options = {});

/// The same for a trace, from `record_trace` or `data::read_trace`. Its ranks share programs as
/// they did when it was recorded, so `Folding::none` and `Folding::programs` are the same here.
Prediction estimate_trace(const Trace& trace, const Cluster& cluster,
                          const EstimateOptions& options = {});

/// The predicted time of each rank's own kernels, which shows load imbalance. It leaves out
/// communication, waiting, stragglers and jitter.
std::vector<Picoseconds> kernel_time_by_rank(const Trace& trace, const Cluster& cluster);

}  // namespace twinrank::simulate
