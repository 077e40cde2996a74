// The entry points of prediction. An estimate records the ranks' kernels and communication as a
// trace, without values, and then replays the trace on the cluster to find its time.

#include "cost/replay/replay.h"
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

}  // namespace twinrank::simulate
