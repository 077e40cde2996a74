// Bindings for traces. A trace lists every rank's kernels and messages, without values or times.
// Python records, saves or reads one, and asks for its predicted time and memory on a cluster.

#include "bindings.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"
#include "twinrank/data/internal/file_uses.h"
#include "twinrank/data/timings.h"
#include "twinrank/data/traces.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {
namespace {

/// Records a built-in algorithm from its sizes alone, without computing any value.
Trace trace_of_sizes(std::string_view name, int world_size, const Named<ParameterValue>& settings) {
  const Algorithm& algorithm = find_algorithm(name);
  return record_trace(algorithm, make_workload(algorithm, world_size, parameters_of(settings)));
}

/// Records a run on the fixture's inputs, so that sizes which depend on the data, such as an MoE's
/// routing, are the real ones.
Trace trace_of_values(const data::Fixture& fixture) {
  return simulate::Backend().record_trace(find_algorithm(fixture.algorithm), fixture.problem);
}

simulate::EstimateReport estimate_report(const Trace& trace, const Cluster& cluster,
                                         bool has_timeline) {
  constexpr int kTimelineRanks = 64;
  if (!has_timeline) return {trace, cluster};
  // A folded rank has no timeline, but a large script would take too long without folding.
  const bool folds = trace.data().script && trace.world_size() > kTimelineRanks;
  return {trace,
          cluster,
          {.folding = folds ? simulate::Folding::clocks : simulate::Folding::programs,
           .trace_ranks = kTimelineRanks}};
}

/// How many tokens each rank of a routing log sent to each expert, and its top_k if it shows that.
std::pair<Array, std::optional<std::int64_t>> routing_in(const std::filesystem::path& path) {
  const data::RoutingLog log = data::read_routing(path);
  return {log.counts, log.top_k};
}

}  // namespace

void bind_tracing(nb::module_& module) {
  nb::class_<Trace>(module, "Trace").def("diagnose", &Trace::diagnose, WithoutLock());
  nb::class_<simulate::EstimateReport>(module, "EstimateReport")
      .def("text", &simulate::EstimateReport::text)
      .def("json", &simulate::EstimateReport::json)
      .def("html", &simulate::EstimateReport::html)
      .def("timeline", &simulate::EstimateReport::timeline);
  nb::class_<Gpu>(module, "Gpu")
      .def_ro("name", &Gpu::name)
      .def_ro("architecture", &Gpu::architecture)
      .def_ro("multiprocessors", &Gpu::multiprocessors)
      .def_ro("memory_bytes", &Gpu::memory_bytes);
  nb::class_<Cluster>(module, "Cluster")
      .def_ro("gpu", &Cluster::gpu)
      .def_ro("gpus_per_node", &Cluster::gpus_per_node);
  module.def("load_cluster", [](const std::string& name) { return data::load_cluster(name); });
  module.def("trace_of_sizes", &trace_of_sizes, WithoutLock());
  module.def("trace_of_values", &trace_of_values, WithoutLock());
  module.def("names_saved_trace", [](const std::filesystem::path& argument) {
    return data::names_saved_trace(argument);
  });
  module.def("read_trace", &data::read_trace, WithoutLock());
  module.def("write_trace", &data::write_trace, WithoutLock());
  module.def("estimate", &estimate_report, WithoutLock());
  module.def("read_routing", &routing_in);
}

}  // namespace twinrank::apps
