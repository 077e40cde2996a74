#include "twinrank/core/dtype.h"

#include "twinrank/core/internal/number_format.h"

namespace twinrank {

std::string_view to_string(DType dtype) { return internal::format_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const std::optional<DType> dtype = internal::find_dtype(name);
  if (dtype && internal::format_of(*dtype).use == internal::NumberUse::message_byte) {
    return std::nullopt;
  }
  return dtype;
}

}  // namespace twinrank
