#pragma once

#include "report/charts.h"
#include "report/planned.h"

namespace twinrank::simulate::report {

/// GPUs against time, and time against cost, for the featured problem.
std::vector<Chart> pareto_charts(const Planned& planned);

/// Time, efficiency, and memory, of the best on each count of GPUs.
std::vector<Chart> scaling_charts(const Planned& planned);

}  // namespace twinrank::simulate::report
