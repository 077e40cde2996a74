#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// The first thing that is wrong with the outputs, if anything is.
std::optional<std::string> judge(const Problem& problem, const std::vector<Arrays>& outputs,
                                 const Answer& answer, double least_magnitude);

}  // namespace twinrank::validate
