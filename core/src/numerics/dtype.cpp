// The names of the dtypes. The working floats are the dtypes that operations compute on: float32,
// bfloat16 and float16.

#include "twinrank/core/dtype.h"

#include <fmt/ranges.h>

#include "twinrank/core/internal/number_format.h"

namespace twinrank {

std::string_view to_string(DType dtype) { return internal::format_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const std::optional<DType> dtype = internal::find_dtype(name);
  // int8 and uint8 exist only to carry PyTorch's messages, so users cannot name them.
  if (dtype && internal::format_of(*dtype).use == internal::NumberUse::message_byte) {
    return std::nullopt;
  }
  return dtype;
}

std::vector<std::string> internal::working_float_names() {
  std::vector<std::string> names;
  for (const NumberFormat& format : kNumberFormats) {
    if (is_working_float(format.dtype)) names.emplace_back(format.name);
  }
  return names;
}

std::string internal::working_float_list() {
  const std::vector<std::string> names = working_float_names();
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

}  // namespace twinrank
