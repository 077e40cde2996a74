// The names of the arithmetic modes, which decide how GEMMs and attention round (see arithmetic.h).

#include "twinrank/core/arithmetic.h"

#include "twinrank/core/internal/format.h"

namespace twinrank {

std::string_view to_string(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::portable) return "portable";
  return arithmetic == Arithmetic::ampere ? "ampere" : "hopper";
}

std::optional<Arithmetic> find_arithmetic(std::string_view name) {
  for (const Arithmetic each : {Arithmetic::portable, Arithmetic::ampere, Arithmetic::hopper}) {
    if (to_string(each) == name) return each;
  }
  return std::nullopt;
}

Arithmetic parse_arithmetic(std::string_view name) {
  if (const auto arithmetic = find_arithmetic(name)) return *arithmetic;
  internal::refuse(
      "unknown arithmetic {}; use portable, ampere (A100), or hopper (H100, H200 and B200)",
      internal::in_quotes(name));
}

}  // namespace twinrank
