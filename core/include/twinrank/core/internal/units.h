#pragma once

// Parsing and printing of quantities with units, such as "200 Gb/s" and "5 us".

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace twinrank::internal {

enum class Unit : std::uint8_t { none, seconds, bytes, bytes_per_second, flops_per_second };

/// Returns the value in the base unit: "200 Gb/s" is 25e9 bytes per second. Case matters, since b
/// is a bit and B a byte. Returns nullopt if the number is not finite, or if the unit is missing or
/// measures something else.
std::optional<double> parse_quantity(std::string_view text, Unit unit);

/// Prints `digits` significant digits, in a form that `parse_quantity` accepts.
std::string quantity_text(double value, Unit unit, int digits = 4);

/// Examples of valid text for an error message, starting with "such as".
std::string_view quantity_examples(Unit unit);

/// Parses "8192", "1e6" or "128K", where K, M and G are powers of 1,024. Fractions are accepted.
std::optional<double> parse_count(std::string_view text);

/// Also parses "300B" and "14T", where B is 10^9 and T is 10^12.
std::optional<double> parse_token_count(std::string_view text);

}  // namespace twinrank::internal
