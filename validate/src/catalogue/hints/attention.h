#pragma once

// Attention's explanations of wrong outputs.

#include <vector>

#include "catalogue/hints/alternatives.h"

namespace twinrank::validate::hints {

/// Each declared feature left out, a window that is off by one, and the features that the code's
/// `out` shows. A ring may also have the other layout.
std::vector<Proposer> attention_alternatives(bool is_ring);

}  // namespace twinrank::validate::hints
