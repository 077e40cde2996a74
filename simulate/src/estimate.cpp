// The entry points of prediction. An estimate records the ranks' kernels and communication as a
// trace, without values, and then replays the trace on the cluster to find its time.

#include "cost/picoseconds.h"
#include "cost/replay/replay.h"
#include "cost/script/script_load.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {

Prediction estimate(const Algorithm& algorithm, const Workload& workload, const Cluster& cluster,
                    const EstimateOptions& options) {
  // Recording can take a while, so a bad cluster is refused before it.
  internal::check_cluster(cluster);
  const ProgramSharing sharing =
      options.folding == Folding::none ? ProgramSharing::one_per_rank : ProgramSharing::shared;
  return price_and_replay(record_trace(algorithm, workload, sharing), cluster, options);
}

Prediction estimate_trace(const Trace& trace, const Cluster& cluster,
                          const EstimateOptions& options) {
  internal::check_cluster(cluster);
  return price_and_replay(trace, cluster, options);
}

std::vector<Picoseconds> kernel_time_by_rank(const Trace& trace, const Cluster& cluster) {
  internal::check_cluster(cluster);
  const internal::TraceData& data = trace.data();
  const std::vector<Picoseconds> kernel_times = price_kernels(data, under_load_of(data, cluster));
  std::vector<Picoseconds> by_program;
  for (const trace::Program& program : data.programs) {
    Picoseconds& total = by_program.emplace_back();
    for (const trace::Step& step : program.steps) {
      if (step.kind != trace::Step::Kind::kernel) continue;
      total = after(total, in_seconds(kernel_times[step.detail]) * step.rounds);
    }
  }
  std::vector<Picoseconds> by_rank;
  by_rank.reserve(data.program_of_rank.size());
  for (const trace::Index program : data.program_of_rank) by_rank.push_back(by_program[program]);
  return by_rank;
}

}  // namespace twinrank::simulate
