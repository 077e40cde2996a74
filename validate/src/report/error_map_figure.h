#pragma once

#include <string>

#include "twinrank/validate/assess.h"

namespace twinrank::validate::report {

/// Draws the output's error as an SVG heat map, with ranks down the side and positions along the
/// bottom, and a legend. The output's map must have at least one cell.
std::string error_map_figure(const OutputAssessment& output);

}  // namespace twinrank::validate::report
