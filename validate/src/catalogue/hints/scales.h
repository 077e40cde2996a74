#pragma once

// The usual mistakes with the scales of FP8 operands.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "catalogue/hints/alternatives.h"

namespace twinrank::validate::hints {

/// Proposes that one of these inputs is transposed, inverted, ignored, or cut down to its first
/// element, and that the two are swapped.
Proposer misreads_scales(std::string first, std::string second);

/// Names the mistake that turns the declared input `name` into `misread`, if it is one of those.
std::optional<std::string> name_of_misreading(std::string_view name, const Arrays& declared,
                                              const Array& misread);

}  // namespace twinrank::validate::hints
