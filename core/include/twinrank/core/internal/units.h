#pragma once

// Numbers with units, as people write them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace twinrank::internal {

enum class Unit : std::uint8_t { none, seconds, bytes, bytes_per_second, flops_per_second };

/// "200 Gb/s" is 25e9 bytes a second. Case matters, since b is a bit and B a byte. Nothing for a
/// number that is not finite, or for a unit that is missing or of another kind.
std::optional<double> parse_quantity(std::string_view text, Unit unit);

/// In a form that `parse_quantity` takes, to that many significant digits.
std::string quantity_text(double value, Unit unit, int digits = 4);

/// "such as ...", for a message.
std::string_view quantity_examples(Unit unit);

/// "8192", "1e6" or "128K", where K, M and G are powers of 1,024. It need not be whole.
std::optional<double> parse_count(std::string_view text);

}  // namespace twinrank::internal
