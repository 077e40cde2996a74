#pragma once

#include <vector>

#include "twinrank/data/fixture.h"

namespace twinrank::validate {

/// Throws InputError unless the stored outputs are among the computed ones, on the same ranks, and
/// of the same shapes. Those are flaws in a file, and no evidence about results.
void require_like_outputs(const data::Fixture& fixture, const std::vector<Arrays>& computed);

/// Throws InputError.
[[noreturn]] void refuse_output_type(int rank, const std::string& name, const TensorType& stored,
                                     const TensorType& computed);

}  // namespace twinrank::validate
