#pragma once

// Runs as few ranks' descriptions as it can. A description can tell ranks apart only by its inputs'
// types, the indices that it asks for, and what it reads. So a rank that would give the same answer
// to every question that a recorded rank asked must have the same program.

#include "cost/replay/program.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {

/// Without `share_programs`, it runs every rank's.
Recording record(const Algorithm& algorithm, const Workload& workload,
                 const internal::RunRequest& request, const Cluster& cluster, bool share_programs);

/// What the workload gives in place of a read. Throws Fault if it has nothing of the right type.
Array supplied_value(const Workload& workload, const internal::Step& step, const op::Read& read,
                     std::optional<Array> known = {});

}  // namespace twinrank::simulate
