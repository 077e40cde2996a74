#pragma once

// Which timings the prices of a trace's kernels rest on.

#include <span>
#include <string>
#include <vector>

#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/trace/kernel.h"

namespace twinrank::simulate {

/// The families of constants that price these kernels.
std::vector<internal::Family> families_of(std::span<const trace::Kernel> kernels,
                                          const Cluster& cluster);

/// A line for each kind of kernel whose price rests on no timing of that kind.
std::vector<std::string> unmeasured_kernels(std::span<const trace::Kernel> kernels,
                                            const Cluster& cluster);

}  // namespace twinrank::simulate
