#include "cost/prices/deepep.h"

#include <algorithm>
#include <cmath>

#include "cost/prices/nccl_sends.h"
#include "twinrank/core/internal/deepep_nodes.h"

namespace twinrank::simulate {
namespace {

/// The mean number of ranks or nodes that a token goes to, if `places` of them divide the experts
/// evenly and the token chooses its experts at random.
double mean_destinations(const internal::DeepEpRun& run, double places) {
  const auto experts = static_cast<double>(run.experts);
  const double elsewhere = experts - (experts / places);
  double chance_to_miss = 1;
  for (std::int64_t choice = 0; choice < run.top_k; ++choice) {
    const auto taken = static_cast<double>(choice);
    chance_to_miss *= std::max(0.0, elsewhere - taken) / (experts - taken);
  }
  return places * (1 - chance_to_miss);
}

/// The rate at which one GPU's kernel sends within its node, to all ranks together, its own too.
double deepep_bytes_per_second(const Cluster& cluster, int multiprocessors) {
  const internal::DeepEpModel& model = cluster.extension->deepep;
  return std::min(multiprocessors * model.sm_bytes_per_second, model.most_bytes_per_second);
}

}  // namespace

bool is_deepep_group(const internal::GroupIdentity& group) {
  return group.name.ends_with(internal::kDeepEpRailGroup) ||
         group.name.ends_with(internal::kDeepEpNodeGroup);
}

bool uses_deepep(const internal::TraceData& trace) {
  return std::ranges::any_of(trace.programs, [](const trace::Program& program) {
    return std::ranges::any_of(program.groups, is_deepep_group, &trace::Group::identity);
  });
}

double deepep_share_of_sms(const Cluster& cluster) {
  return std::min(1.0, static_cast<double>(cluster.extension->deepep.multiprocessors) /
                           cluster.gpu.multiprocessors);
}

double deepep_message_bytes_per_second(const Cluster& cluster, int members) {
  return deepep_bytes_per_second(cluster, cluster.extension->deepep.multiprocessors) / members;
}

// What DeepEP does in one dispatch and one combine is four all-to-alls in the dispatcher: those of
// the choices, the weights, the tokens and the results.
double deepep_message_latency_seconds(const Cluster& cluster) {
  const internal::DeepEpModel& model = cluster.extension->deepep;
  return (model.dispatch_seconds + model.combine_seconds) / 4;
}

double deepep_seconds(const internal::DeepEpRun& run, const Cluster& cluster) {
  const internal::DeepEpModel& model = cluster.extension->deepep;
  const double nodes = run.nodes;
  const double node_ranks = internal::DeepEpRun::kRanksPerNode;
  // One copy of all of a rank's tokens.
  const double copy_bytes =
      static_cast<double>(run.tokens) * static_cast<double>(run.hidden) * (run.is_combine ? 2 : 1);
  const double to_ranks_bytes = copy_bytes * mean_destinations(run, nodes * node_ranks);
  const double domains =
      std::ceil(nodes * node_ranks / cluster.gpus_per_node / cluster.nodes_per_nvlink_domain);
  const double to_domains_bytes = copy_bytes * mean_destinations(run, domains);
  const double port = internal::port_bytes_per_second(cluster) * cluster.nvlink.efficiency;
  // The copy for a rank's own NVLink domain, or for itself, crosses no link.
  return (run.is_combine ? model.combine_seconds : model.dispatch_seconds) +
         std::max(
             {to_ranks_bytes / deepep_bytes_per_second(cluster, run.multiprocessors),
              to_ranks_bytes * (1 - (1 / node_ranks)) / port,
              to_domains_bytes * (1 - (1 / domains)) / network_send_bytes_per_second(cluster)});
}

}  // namespace twinrank::simulate
