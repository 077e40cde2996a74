#pragma once

#include <string_view>

namespace hopper_faults {

/// Runs the program with this name, and returns false if there is none.
bool run(std::string_view name, bool fixed);

}  // namespace hopper_faults
