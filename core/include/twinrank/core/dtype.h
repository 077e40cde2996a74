#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace twinrank {

/// How elements are stored. Float64 holds exact results: it can be stored and moved, but no
/// operation computes with it. The 8-bit types carry PyTorch's messages: they can be moved, but no
/// fixture holds them.
enum class DType : std::uint8_t { float32, bfloat16, float16, float64, int32, int64, int8, uint8 };

constexpr std::int64_t element_bytes(DType dtype) {
  switch (dtype) {
    case DType::int8:
    case DType::uint8:
      return 1;
    case DType::bfloat16:
    case DType::float16:
      return 2;
    case DType::float32:
    case DType::int32:
      return 4;
    case DType::float64:
    case DType::int64:
      break;
  }
  return 8;
}

/// Whether operations compute with this type, which they do in float32.
constexpr bool is_working_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

constexpr bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

std::string_view to_string(DType dtype);

/// The inverse of `to_string`, for the types that a fixture holds.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace twinrank
