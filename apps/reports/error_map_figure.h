#pragma once

#include <string>

#include "twinrank/validate/assess.h"

namespace twinrank::apps {

/// An HTML figure: the map as SVG, with its key. The map must have cells.
std::string error_map_figure(const validate::OutputAssessment& output);

}  // namespace twinrank::apps
