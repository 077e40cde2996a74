#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrank/validate/sweep.h"

namespace twinrank::validate {

/// Judges all the outputs of one case in a sweep, and describes the first output that is wrong.
/// The names and types must be exactly the reference's. `least_magnitude` is the Subject's.
std::optional<std::string> first_failure(const Problem& problem, const std::vector<Arrays>& outputs,
                                         const Answer& answer, const OutputLayouts& layouts,
                                         double least_magnitude);

}  // namespace twinrank::validate
