#pragma once

// How long DeepEP's dispatch and combine take. Its kernels move the tokens themselves, without
// NCCL's channels or proxy.

#include "cost/network/topology.h"
#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

/// Whether the group is one of the two hops of the MoE's `deepep` dispatcher.
bool is_deepep_group(const internal::GroupIdentity& group);
bool uses_deepep(const internal::TraceData& trace);

/// The fraction of the GPU that compute loses while an exchange runs.
double deepep_share_of_sms(const Cluster& cluster);

/// The highest rate of a message on NVLink in a hop of `members` ranks. The kernel divides its
/// warps evenly among them.
double deepep_message_bytes_per_second(const Cluster& cluster, int members);
/// The fixed time of one all-to-all of the dispatcher.
double deepep_message_latency_seconds(const Cluster& cluster);

/// A token chooses `top_groups` of the `groups` of experts, and then `top_k` of their experts.
struct RandomRouting {
  std::int64_t experts = 0, top_k = 0;
  std::int64_t groups = 1, top_groups = 1;
};

/// The mean number of ranks or nodes that a token goes to, if `places` of them divide the experts
/// evenly and the token chooses at random.
double mean_destinations(const RandomRouting& routing, double places);

struct DeepEpExchange {
  RandomRouting routing;
  bool is_combine = false;
  int multiprocessors = 0;
  /// Of one copy of all of a rank's tokens.
  double copy_bytes = 0;
  /// The group's size, and its numbers of NVLink domains and of ranks that one kernel sends to.
  double ranks = 1, domains = 1, node_ranks = 1;
};

/// What one rank sends to other GPUs over each tier.
TierBytes deepep_traffic(const DeepEpExchange& exchange);

/// A whole exchange on an idle cluster, in which the hop over the network and the hop over NVLink
/// are pipelined.
double deepep_exchange_seconds(const DeepEpExchange& exchange, const Cluster& cluster);
double deepep_seconds(const internal::DeepEpRun& run, const Cluster& cluster);

}  // namespace twinrank::simulate
