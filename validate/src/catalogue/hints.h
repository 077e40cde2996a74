#pragma once

// Advice that follows a wrong verdict, in case the parameters are at fault and not the code.

#include <string>
#include <vector>

#include "catalogue/record.h"
#include "twinrank/core/backend.h"

namespace twinrank::validate {

/// Correct code gets a wrong verdict if its fixture has the wrong parameters, such as a forgotten
/// `causal=1`. The hints state the parameters that were used, and any other setting of the flags
/// and choices that brings twinrank's outputs close to the stored outputs.
std::vector<std::string> parameter_hints(const Algorithm& algorithm, const AlgorithmRecord& record,
                                         const Problem& problem, const std::vector<Arrays>& stored,
                                         const Backend& backend);

}  // namespace twinrank::validate
