// The names of verdicts and findings. They are also values in the JSON reports, so they are fixed.
// Each list is in the order of its enum.

#include <fmt/ranges.h>

#include <array>

#include "twinrank/validate/assess.h"

namespace twinrank::validate {

std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames = {"identical", "within rounding", "wrong"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(Finding::Kind kind) {
  constexpr std::array kNames = {"non-finite", "missing",          "scaled",       "misplaced",
                                 "repeated",   "shard boundaries", "low precision"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const Location& location) {
  return fmt::format("rank {} [{}]", location.rank, fmt::join(location.index, ", "));
}

}  // namespace twinrank::validate
