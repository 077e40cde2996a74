#pragma once

// Schedulers give a job the same number of nodes in each rack, as Slurm's segments do, and choose
// that number so that the job's groups do not lie across a rack's edge. On an NVL72, groups of 16
// to 64 ranks leave 8 GPUs of each rack idle.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

/// The different spans of the trace's evenly spaced groups. A group's span is the number of
/// consecutive ranks that it lies among: its size times its stride.
std::vector<int> group_spans(const internal::TraceData& trace);

/// How many nodes of each NVLink domain the job uses. A job uses every node if it fits one
/// domain, or if the user set the cluster's `placement`.
int scheduled_nodes_per_rack(const Cluster& cluster, int world_size,
                             std::span<const int> group_spans);

/// The cluster as a job sees it that uses only `nodes` nodes of each NVLink domain.
Cluster with_nodes_per_rack(Cluster cluster, int nodes);

/// The GPUs that such a job leaves idle in the racks that it fills.
int idle_gpus(const Cluster& cluster, int world_size, int nodes);
/// The same count, in a sentence that gives the reason. Absent if the job uses every node.
std::optional<std::string> idle_gpus_note(const Cluster& cluster, int world_size, int nodes);

}  // namespace twinrank::simulate
