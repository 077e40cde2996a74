#pragma once

// Explains errors that look like noise by rounding that the user did not declare. rounding.h lists
// the "places" where code may round.

#include <functional>
#include <vector>

#include "catalogue/record.h"
#include "twinrank/validate/assess.h"

namespace twinrank::validate {

/// Finds the undeclared rounding places that would explain a wrong output. `judge_with` judges the
/// output again with a looser Rounding.
std::vector<Finding> find_low_precision(
    const AlgorithmRecord& record, const Problem& problem, const Rounding& declared,
    const std::function<OutputAssessment(const Rounding&)>& judge_with);

}  // namespace twinrank::validate
