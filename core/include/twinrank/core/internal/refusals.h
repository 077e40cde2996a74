#pragma once

// Error messages for faults that only a kernel can detect, such as a bad index in a tensor. Every
// back end takes its wording from here.

#include <cstdint>
#include <string>
#include <string_view>

#include "twinrank/core/internal/format.h"

namespace twinrank::internal::refusal {

/// `role` is the operand's name, such as "positions".
inline std::string out_of_range(std::string_view role, std::int64_t index, std::int64_t limit) {
  return fmt::format("{} holds {}, which is outside [0, {})", role, index, limit);
}

inline std::string repeated_position(std::int64_t position) {
  return fmt::format("positions holds {} twice; use the positions that place_by_key returns",
                     position);
}

inline std::string unordered_starts() {
  return "cu_seqlens is out of order; give running totals of the lengths";
}

inline std::string work_without_values(std::string_view name) {
  return fmt::format("{} has a cost but no values, so it can only be estimated", in_quotes(name));
}

}  // namespace twinrank::internal::refusal
