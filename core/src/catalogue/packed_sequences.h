#pragma once

// The checks of the input `cu_seqlens`, which attention and the convolution share. It holds the
// running totals of the lengths of the sequences (documents) that are packed into a group's tokens.

#include <span>
#include <string_view>

#include "input_check.h"
#include "twinrank/core/parameters.h"

namespace twinrank::entries {

/// Requires a vector of integers that is not empty.
void check_cu_seqlens_type(InputCheck& check);

/// Requires each `cu_seqlens` to ascend from 0 to its group's number of tokens, and to be the same
/// on all ranks of the group. `tokens_input` names an input whose axis 1 counts a rank's tokens.
void check_cu_seqlens_values(std::string_view tokens_input, const Parameters& parameters,
                             std::span<const Arrays> inputs);

}  // namespace twinrank::entries
