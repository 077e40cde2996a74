#pragma once

#include <optional>
#include <vector>

#include "cost/network/topology.h"
#include "cost/replay/clocks.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/trace.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {

/// The time of each of the trace's distinct kernels. The cluster must have passed `check_cluster`.
std::vector<Picoseconds> price_kernels(const internal::TraceData& trace, const Cluster& cluster);

/// A trace with its kernels priced on a cluster, and the two ways to replay it. Both give the same
/// times, but may take different critical paths where two are equally long.
class Replay {
 public:
  Replay(const internal::TraceData& trace, const Cluster& cluster, const EstimateOptions& options,
         StepSpans* spans = nullptr);

  /// A discrete-event simulation. Returns nullopt if some step never ends, because the ranks
  /// deadlock or disagree.
  std::optional<Prediction> by_events() const;
  /// Faster, but also returns nullopt unless all communication is shifts that share no link.
  std::optional<Prediction> by_rounds() const;

 private:
  Clocks start_clocks(EventQueue* events) const;

  const internal::TraceData* trace_;
  EstimateOptions options_;
  StepSpans* spans_;
  Topology topology_;
  std::vector<Picoseconds> kernel_times_;
};

/// Replays the trace in the fastest way that applies. Throws Fault if the ranks deadlock or
/// disagree. `spans` gets when each step ran, unless it is null.
Prediction price_and_replay(const Trace& trace, const Cluster& cluster,
                            const EstimateOptions& options, StepSpans* spans = nullptr);

}  // namespace twinrank::simulate
