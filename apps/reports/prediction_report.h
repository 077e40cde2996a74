#pragma once

#include "reports/report.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/prediction.h"

namespace twinrank::apps {

Report prediction_report(const Prediction& prediction, const Cluster& cluster);

/// In the JSON form of Chrome's trace events, which Perfetto opens.
std::string trace_text(const Prediction& prediction);

}  // namespace twinrank::apps
