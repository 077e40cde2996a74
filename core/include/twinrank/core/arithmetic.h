#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace twinrank {

/// The order and rounding of the sums in GEMMs and attention. docs/arithmetic.md defines each mode
/// to the bit.
enum class Arithmetic : std::uint8_t {
  /// IEEE float32 operations in a fixed order, which give the same bits on every CPU and GPU.
  portable,
  /// GEMMs of bfloat16 or float16 operands round as an A100's tensor cores do.
  ampere,
  /// GEMMs of bfloat16 or float16 operands round as an H100's, H200's or B200's tensor cores do.
  hopper
};

std::string_view to_string(Arithmetic arithmetic);

/// The inverse of `to_string`. Returns nullopt for an unknown name.
std::optional<Arithmetic> find_arithmetic(std::string_view name);
/// Like `find_arithmetic`, but throws InputError for an unknown name.
Arithmetic parse_arithmetic(std::string_view name);

}  // namespace twinrank
