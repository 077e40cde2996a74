#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/core/cluster.h"

namespace twinrank::simulate {

constexpr int kMaxThreads = 1024;

/// None of these changes a bit of the outputs.
struct Options {
  /// 0 uses every core.
  int threads = 0;
  /// One of `simd_targets()`. Empty picks the fastest.
  std::string simd_target;
  /// Takes ranks and their steps in a shuffled order, which the same seed replays.
  std::optional<std::uint64_t> schedule_seed;
  /// Also predicts the run's time there, from the sizes that its data really gives. That runs
  /// descriptions once more, without values.
  std::optional<Cluster> cluster;
  /// Also records a digest of every operation.
  bool digests = false;
  /// Is told about what share of a run is done, from 0 to 1, unless its steps depend on its data.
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

 private:
  Options options_;
};

/// What ranks that are proved to be alike share. It changes how long an estimate takes to make.
enum class Folding : std::uint8_t { none, programs, clocks };

struct EstimateOptions {
  Folding folding = Folding::clocks;
  /// Shares links exactly even among many flows, which takes time in their square.
  bool exact = false;
  /// Traces this many of the first ranks, the slowest, and the critical path. Folded ranks are left
  /// out.
  int trace_ranks = 0;
};

/// Predicts time and memory without computing, or allocating, any value.
Prediction estimate(const Algorithm& algorithm, const Workload& workload, const Cluster& cluster,
                    const EstimateOptions& options = {});

}  // namespace twinrank::simulate
