#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace twinrank {

/// How sums of products are ordered and rounded. docs/arithmetic.md defines each to the bit.
enum class Arithmetic : std::uint8_t {
  /// IEEE float32 steps, which every machine has.
  portable,
  /// Products of 16-bit matrices as the tensor cores of an A100 have them.
  ampere,
  /// The same for an H100, H200 or B200.
  hopper
};

std::string_view to_string(Arithmetic arithmetic);

/// The inverse of `to_string`.
std::optional<Arithmetic> find_arithmetic(std::string_view name);
/// The same, which throws InputError for an unknown name.
Arithmetic parse_arithmetic(std::string_view name);

}  // namespace twinrank
