#include "cost/prices/deepep.h"

#include <algorithm>
#include <cmath>

#include "cost/prices/nccl_sends.h"
#include "twinrank/core/internal/deepep_nodes.h"

namespace twinrank::simulate {
namespace {

/// The chance that `draws` distinct items of `all` avoid a given `some` of them.
double chance_to_avoid(double some, double all, std::int64_t draws) {
  double chance = 1;
  for (std::int64_t draw = 0; draw < draws; ++draw) {
    const auto taken = static_cast<double>(draw);
    chance *= std::max(0.0, all - some - taken) / (all - taken);
  }
  return chance;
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

// A place is reached if one of its groups is chosen, and then one of its experts. Where it has
// several groups, it is taken to have the mean number of chosen ones, given that it has any.
double mean_destinations(const RandomRouting& routing, double places) {
  const auto groups = static_cast<double>(routing.groups);
  const auto experts = static_cast<double>(routing.experts);
  const double open_share = static_cast<double>(routing.top_groups) / groups;
  const double is_open =
      1 - chance_to_avoid(std::max(1.0, groups / places), groups, routing.top_groups);
  const double open_experts = experts * open_share;
  return places * is_open *
         (1 - chance_to_avoid(open_experts / places / is_open, open_experts, routing.top_k));
}

// The copy for a rank's own NVLink domain, or for itself, crosses no link.
TierBytes deepep_traffic(const DeepEpExchange& exchange) {
  const auto copies = [&](double places) {
    return exchange.copy_bytes * mean_destinations(exchange.routing, places);
  };
  return {.nvlink = copies(exchange.ranks) * (1 - (1 / exchange.node_ranks)),
          .network = copies(exchange.domains) * (1 - (1 / exchange.domains))};
}

double deepep_exchange_seconds(const DeepEpExchange& exchange, const Cluster& cluster) {
  const internal::DeepEpModel& model = cluster.extension->deepep;
  const double to_ranks_bytes =
      exchange.copy_bytes * mean_destinations(exchange.routing, exchange.ranks);
  const TierBytes traffic = deepep_traffic(exchange);
  const double port = internal::port_bytes_per_second(cluster) * cluster.nvlink.efficiency;
  return (exchange.is_combine ? model.combine_seconds : model.dispatch_seconds) +
         std::max({to_ranks_bytes / deepep_bytes_per_second(cluster, exchange.multiprocessors),
                   traffic.nvlink / port,
                   traffic.network / network_send_bytes_per_second(cluster)});
}

double deepep_seconds(const internal::DeepEpRun& run, const Cluster& cluster) {
  const double node_ranks = internal::DeepEpRun::kRanksPerNode;
  const double ranks = run.nodes * node_ranks;
  return deepep_exchange_seconds(
      {.routing = {run.experts, run.top_k},
       .is_combine = run.is_combine,
       .multiprocessors = run.multiprocessors,
       .copy_bytes = static_cast<double>(run.tokens) * static_cast<double>(run.hidden) *
                     (run.is_combine ? 2 : 1),
       .ranks = ranks,
       .domains = std::ceil(ranks / cluster.gpus_per_node / cluster.nodes_per_nvlink_domain),
       .node_ranks = node_ranks},
      cluster);
}

}  // namespace twinrank::simulate
