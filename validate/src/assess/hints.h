#pragma once

#include <string>
#include <vector>

#include "twinrank/core/backend.h"

namespace twinrank::validate {

/// Right code is called wrong if twinrank took it for another problem. These say what it was taken
/// for, and which other flags and choices would bring twinrank's outputs near the stored ones.
std::vector<std::string> hints_for(const Algorithm& algorithm, const Problem& problem,
                                   const std::vector<Arrays>& stored, const Backend& backend);

}  // namespace twinrank::validate
