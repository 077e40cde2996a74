#pragma once

// Checks that a fixture's stored outputs can be judged at all. A failure here is an InputError and
// not a verdict, because a mistake in saving the outputs looks the same as one in the code.

#include <set>
#include <span>
#include <string>
#include <vector>

#include "catalogue/record.h"

namespace twinrank::validate {

std::vector<TensorTypes> types_among(const std::vector<Arrays>& ranks);
std::set<std::string> names_among(const std::vector<TensorTypes>& ranks);

/// Requires each stored output to be a computed output, on the same ranks and with the same shape.
void require_matching_outputs(const AlgorithmRecord& record, const std::vector<Arrays>& inputs,
                              const std::vector<Arrays>& stored,
                              const std::vector<TensorTypes>& computed);

/// Requires one output to be stored in its expected type on every rank where it may not round.
void require_exact_outputs_keep_type(const std::string& name, std::span<const Array> stored,
                                     std::span<const Expected> expected);

}  // namespace twinrank::validate
