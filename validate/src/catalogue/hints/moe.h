#pragma once

// The hint that follows a wrong verdict on an MoE.

#include <optional>

#include "catalogue/hints/search.h"
#include "twinrank/validate/assess.h"

namespace twinrank::validate::hints {

/// Names the router's settings, or the optional inputs, that explain the stored outputs.
std::optional<Hint> explain_moe(const WrongOutputs& outputs, const Assessment& assessment);

}  // namespace twinrank::validate::hints
