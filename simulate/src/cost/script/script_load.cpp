#include "cost/script/script_load.h"

#include "cost/picoseconds.h"
#include "planning/step/hardware.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {

// The eager framework's own shares make up for kernels that the planner leaves out, and that a
// script's trace has.
Cluster under_load_of(const internal::TraceData& trace, const Cluster& cluster) {
  return trace.script ? under_sustained_load(cluster, built_in_framework("torchtitan")) : cluster;
}

// Only the eager framework's time was fitted for each of torch's operators, and not for each layer.
Picoseconds issue_time_of(const internal::TraceData& trace, const Cluster& cluster) {
  if (!trace.script) return {};
  const bool is_given = internal::source_of(cluster, "gpu.launch_time") == Source::given;
  return after({},
               is_given ? cluster.gpu.launch_seconds : built_in_framework("eager").launch_seconds);
}

}  // namespace twinrank::simulate
