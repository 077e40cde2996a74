#pragma once

// The FP8 form of `all-gather-linear`, which is used when `x` is float8_e4m3fn or float8_e5m2.

#include <vector>

#include "input_check.h"
#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

std::vector<Option> float8_linear_parameters();
Option scaling_option();

Tensors describe_float8_linear(const Group& group, const Parameters& parameters, const Tensors& in);

/// Checks one rank's inputs.
void check_float8_linear(InputCheck& check, const Parameters& parameters);
/// Refuses scales and FP8's parameters beside operands that are not FP8.
void check_has_no_float8_settings(const InputCheck& check, const Parameters& parameters);

/// Adds the scales of `x` and `weight` to `types`, and gives the workload those inputs.
void size_float8_linear(TensorTypes types, const Parameters& settings, Workload& workload);

}  // namespace twinrank::entries
