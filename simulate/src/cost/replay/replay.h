#pragma once

#include <optional>

#include "cost/replay/program.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {

/// Times the programs. Nothing if ranks deadlock or disagree.
std::optional<Prediction> replay(const Recording& recording, const Cluster& cluster,
                                 const EstimateOptions& options);

}  // namespace twinrank::simulate
