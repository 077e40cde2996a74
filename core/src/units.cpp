// Parses and prints quantities with units, such as "200 Gb/s" and "5 us".

#include "twinrank/core/internal/units.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "twinrank/core/array.h"

namespace twinrank::internal {
namespace {

/// Maps each spelling of a unit to the unit's size in base units: "GB" -> 1e9.
using Factors = Named<double>;

/// All spellings of a unit whose size is `factor`. Each stem, such as "B", appears alone, with the
/// decimal prefixes k, K, M, G, T and P, and if `binary_too` also with Ki, Mi, Gi, Ti and Pi.
Factors prefixed(std::initializer_list<std::string_view> stems, double factor, bool binary_too) {
  Factors factors;
  for (const std::string_view stem : stems) {
    factors.emplace(stem, factor);
    factors.emplace(fmt::format("k{}", stem), factor * 1e3);
    int power = 0;
    for (const char prefix : std::string_view("KMGTP")) {
      factors.emplace(fmt::format("{}{}", prefix, stem), factor * std::pow(1e3, ++power));
      if (binary_too) {
        factors.emplace(fmt::format("{}i{}", prefix, stem), factor * std::pow(1024, power));
      }
    }
  }
  return factors;
}

Factors rate_factors() {
  Factors factors = prefixed({"B/s", "Bps"}, /*factor=*/1, /*binary_too=*/true);
  factors.merge(prefixed({"b/s", "bps", "bit/s"}, /*factor=*/1.0 / 8, /*binary_too=*/false));
  return factors;
}

Factors time_factors() {
  // Microseconds can be written with the micro sign or with the Greek mu.
  Factors factors{{"ns", 1e-9},      {"us", 1e-6}, {"\u00b5s", 1e-6},
                  {"\u03bcs", 1e-6}, {"ms", 1e-3}, {"min", 60}};
  for (const auto& [name, seconds] : Factors{{"second", 1},
                                             {"minute", 60},
                                             {"hour", 3600},
                                             {"day", 86'400},
                                             {"week", 7 * 86'400},
                                             {"year", 365.25 * 86'400}}) {
    for (const std::string& spelling : {name.substr(0, 1), name, name + "s"})
      factors.emplace(spelling, seconds);
  }
  return factors;
}

const Factors& factors_of(Unit unit) {
  // In the order of Unit.
  static const std::array<Factors, 5> kFactors = {
      Factors{{"", 1}}, time_factors(), prefixed({"B"}, /*factor=*/1, /*binary_too=*/true),
      rate_factors(), prefixed({"FLOP/s", "FLOPS", "FLOPs"}, /*factor=*/1, /*binary_too=*/false)};
  return kFactors.at(static_cast<std::size_t>(unit));
}

/// The unit in which `quantity_text` prints a value.
std::string_view usual_symbol(double value, Unit unit) {
  switch (unit) {
    case Unit::seconds:
      return "us";
    case Unit::bytes:
      for (const char* symbol : {"GiB", "MiB", "KiB"}) {
        if (value >= factors_of(unit).at(symbol)) return symbol;
      }
      return "B";
    case Unit::bytes_per_second:
      return "GB/s";
    case Unit::flops_per_second:
      return "TFLOP/s";
    case Unit::none:
      break;
  }
  return "";
}

std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

}  // namespace

std::optional<double> parse_quantity(std::string_view text, Unit unit) {
  text = without_spaces(text);
  // std::from_chars does not accept a leading plus sign.
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const auto factor = factors_of(unit).find(without_spaces({end, text.end()}));
  if (error != std::errc{} || factor == factors_of(unit).end()) return std::nullopt;
  number *= factor->second;
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<double> parse_count(std::string_view text) {
  const std::size_t suffix =
      text.empty() ? std::string_view::npos : std::string_view("KMGkmg").find(text.back());
  if (suffix == std::string_view::npos) return parse_quantity(text, Unit::none);
  const std::optional<double> count = parse_quantity(text.substr(0, text.size() - 1), Unit::none);
  if (!count) return std::nullopt;
  // K, M and G, in either case, multiply by 2^10, 2^20 and 2^30.
  const int power_of_1024 = 1 + static_cast<int>(suffix % 3);
  return std::ldexp(*count, 10 * power_of_1024);
}

std::optional<double> parse_token_count(std::string_view text) {
  const std::size_t suffix =
      text.empty() ? std::string_view::npos : std::string_view("BTbt").find(text.back());
  if (suffix == std::string_view::npos) return parse_count(text);
  const std::optional<double> count = parse_quantity(text.substr(0, text.size() - 1), Unit::none);
  if (!count) return std::nullopt;
  return *count * (suffix % 2 == 0 ? 1e9 : 1e12);
}

std::string quantity_text(double value, Unit unit, int digits) {
  const std::string_view symbol = usual_symbol(value, unit);
  return fmt::format("{:.{}g}{}{}", value / factors_of(unit).find(symbol)->second, digits,
                     symbol.empty() ? "" : " ", symbol);
}

std::string_view quantity_examples(Unit unit) {
  // In the order of Unit.
  constexpr std::array<std::string_view, 5> kExamples = {
      "such as 0.1 or 3", R"(such as "5 us")", R"(such as "80 GiB")",
      R"(such as "200 Gb/s" (bits) or "25 GB/s" (bytes))", R"(such as "989 TFLOP/s")"};
  return kExamples.at(static_cast<std::size_t>(unit));
}

}  // namespace twinrank::internal
