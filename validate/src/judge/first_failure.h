#pragma once

// Decides whether one generated problem of a sweep (a property-based test) has failed.

#include <optional>
#include <string>
#include <vector>

#include "twinrank/validate/sweep.h"

namespace twinrank::validate {

/// Judges all the outputs of one problem, and describes the first output that is wrong. The names
/// and types must be exactly those in `answer`, the result of the reference. sweep.h explains
/// `least_magnitude`.
std::optional<std::string> first_failure(const Problem& problem, const std::vector<Arrays>& outputs,
                                         const Answer& answer, const OutputLayouts& layouts,
                                         double least_magnitude);

}  // namespace twinrank::validate
