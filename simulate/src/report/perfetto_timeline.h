#pragma once

#include <functional>
#include <string>

#include "twinrank/core/prediction.h"

namespace twinrank::simulate::report {

/// `perfetto_timeline`, where `stream_name` gives the name of a step's stream.
std::string timeline_with_names(const Prediction& prediction,
                                const std::function<std::string(const TraceEvent&)>& stream_name);

}  // namespace twinrank::simulate::report
