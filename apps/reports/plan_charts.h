#pragma once

#include "reports/charts.h"
#include "reports/plan_report.h"

namespace twinrank::apps {

/// GPUs against time, and time against cost, for the featured problem.
std::vector<Chart> pareto_charts(const Planned& planned);

/// Time, efficiency, and memory, of the best on each count of GPUs.
std::vector<Chart> scaling_charts(const Planned& planned);

}  // namespace twinrank::apps
