#pragma once

// How long DeepEP's dispatch and combine take. Its kernels move the tokens themselves, without
// NCCL's channels or proxy.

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

/// A whole exchange on an idle cluster, in which the hop over the network and the hop over NVLink
/// are pipelined.
double deepep_seconds(const internal::DeepEpRun& run, const Cluster& cluster);

}  // namespace twinrank::simulate
