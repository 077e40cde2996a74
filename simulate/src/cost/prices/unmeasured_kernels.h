#pragma once

#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/trace/kernel.h"

namespace twinrank::simulate {

/// A line for each kind of kernel whose price rests on no timing of that kind.
std::vector<std::string> unmeasured_kernels(std::span<const trace::Kernel> kernels,
                                            const Cluster& cluster);

}  // namespace twinrank::simulate
