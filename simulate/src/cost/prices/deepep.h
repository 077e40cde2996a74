#pragma once

// How long DeepEP's dispatch and combine take. Its kernels move the tokens themselves, without
// NCCL's channels or proxy.

#include "twinrank/core/internal/timing_extension.h"

namespace twinrank::simulate {

/// The rate at which one GPU's kernel sends within its node, to all ranks together, its own too.
double deepep_bytes_per_second(const Cluster& cluster, int multiprocessors);

/// A whole exchange on an idle cluster, in which the hop over the network and the hop over NVLink
/// are pipelined.
double deepep_seconds(const internal::DeepEpRun& run, const Cluster& cluster);

}  // namespace twinrank::simulate
