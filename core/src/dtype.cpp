#include "twinrank/core/dtype.h"

#include <array>
#include <cstddef>

namespace twinrank {
namespace {

/// In the order of the enumeration.
constexpr std::array<std::string_view, 8> kNames = {"float32", "bfloat16", "float16", "float64",
                                                    "int32",   "int64",    "int8",    "uint8"};

}  // namespace

std::string_view to_string(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i <= static_cast<std::size_t>(DType::int64); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace twinrank
