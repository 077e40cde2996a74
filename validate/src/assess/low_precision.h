#pragma once

#include <functional>

#include "twinrank/validate/assess.h"

namespace twinrank::validate {

/// Names the undeclared roundings that would explain a wrong output, which `judge_with` judges.
std::vector<Finding> find_low_precision(
    const data::Fixture& fixture, const Rounding& declared,
    const std::function<OutputAssessment(const Rounding&)>& judge_with);

}  // namespace twinrank::validate
