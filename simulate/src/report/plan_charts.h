#pragma once

#include "report/charts.h"
#include "report/planned.h"

namespace twinrank::simulate::report {

/// Step time against GPU count and against cost, for the problem that the report explains in full.
std::vector<Chart> pareto_charts(const Planned& planned);

/// The step time, efficiency and memory of the best layout at each GPU count.
std::vector<Chart> scaling_charts(const Planned& planned);

}  // namespace twinrank::simulate::report
