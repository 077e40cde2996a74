#pragma once

#include <string>

#include "twinrank/validate/assess.h"

namespace twinrank::validate::report {

/// An HTML figure: the map as SVG, with its key. The map must have cells.
std::string error_map_figure(const OutputAssessment& output);

}  // namespace twinrank::validate::report
