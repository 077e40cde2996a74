// Converts and checks an algorithm's parameters. They arrive as text from the command line, and as
// typed values from files and Python. The `as_` functions accept either form, and return nullopt
// for a value that does not convert.

#include "twinrank/core/parameters.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank {
namespace {

using internal::in_quotes;
using internal::refuse;
using Integers = std::vector<std::int64_t>;

/// From 2^53 on, a double cannot represent every integer.
constexpr double kExactIntegerLimit = 0x1p53;

template <typename T>
const T& get(const Named<ParameterValue>& values, std::string_view name, std::string_view kind) {
  const auto found = values.find(name);
  if (found == values.end()) refuse("parameter '{}' is missing; set it to {}", name, kind);
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) {
    refuse("parameter '{}' is {}; set it to {}", name, to_string(found->second), kind);
  }
  return *value;
}

template <typename T>
std::optional<T> parse(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

std::optional<double> as_number(const ParameterValue& value) {
  std::optional<double> number;
  if (const auto* real = std::get_if<double>(&value)) number = *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) number = static_cast<double>(*whole);
  if (const auto* text = std::get_if<std::string>(&value)) number = parse<double>(*text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

/// Also accepts 4.0, "1e6" and "1M", which scripts and people often write for integers.
std::optional<std::int64_t> as_integer(const ParameterValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return *whole;
  const auto* text = std::get_if<std::string>(&value);
  const std::optional<double> number =
      text != nullptr ? internal::parse_count(*text) : as_number(value);
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= kExactIntegerLimit) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(*number);
}

std::optional<std::int64_t> as_flag(const ParameterValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    if (*text == "true" || *text == "True") return 1;
    if (*text == "false" || *text == "False") return 0;
  }
  const std::optional<std::int64_t> whole = as_integer(value);
  return whole && (*whole == 0 || *whole == 1) ? whole : std::nullopt;
}

/// Parses "2,1,3", "[2, 1, 3]" or "4K,12K".
std::optional<Integers> parse_list(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  Integers list;
  for (std::size_t begin = 0; begin <= text.size();) {
    begin = std::min(text.find_first_not_of(' ', begin), text.size());
    const std::size_t end = std::min(text.find(',', begin), text.size());
    const std::optional<std::int64_t> item =
        as_integer(std::string(text.substr(begin, end - begin)));
    if (!item) return std::nullopt;
    list.push_back(*item);
    begin = end + 1;
  }
  return list;
}

std::optional<Integers> as_integers(const ParameterValue& value) {
  if (const auto* list = std::get_if<Integers>(&value)) return *list;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return Integers{*whole};
  if (const auto* text = std::get_if<std::string>(&value)) return parse_list(*text);
  return std::nullopt;
}

/// Converts `value` to the option's kind. Returns nullopt if it does not convert or is out of
/// range.
std::optional<ParameterValue> coerce(const Option& option, const ParameterValue& value) {
  const auto in_range = [&](auto number) { return static_cast<double>(number) >= option.minimum; };
  switch (option.kind) {
    case Option::Kind::integer:
      if (const auto whole = as_integer(value); whole && in_range(*whole)) return *whole;
      break;
    case Option::Kind::flag:
      if (const auto flag = as_flag(value)) return *flag;
      break;
    case Option::Kind::number:
      if (const auto number = as_number(value);
          number && in_range(*number) && std::abs(*number) <= std::numeric_limits<float>::max()) {
        return *number;
      }
      break;
    case Option::Kind::choice: {
      const auto* text = std::get_if<std::string>(&value);
      if (text != nullptr && std::ranges::count(option.choices, *text) > 0) return value;
      break;
    }
    case Option::Kind::integers:
      if (auto list = as_integers(value); list && std::ranges::all_of(*list, in_range)) {
        return *list;
      }
      break;
  }
  return std::nullopt;
}

}  // namespace

std::string to_string(const ParameterValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return fmt::to_string(*whole);
  if (const auto* real = std::get_if<double>(&value)) {
    // A whole number keeps its ".0", so that an error message shows that it is not an integer.
    return *real == std::trunc(*real) && std::abs(*real) < kExactIntegerLimit
               ? fmt::format("{:.1f}", *real)
               : fmt::to_string(*real);
  }
  if (const auto* text = std::get_if<std::string>(&value)) return in_quotes(*text);
  return fmt::format("[{}]", fmt::join(std::get<Integers>(value), ", "));
}

void Parameters::set(const std::string& name, ParameterValue value) {
  values_.insert_or_assign(name, std::move(value));
}

std::int64_t Parameters::integer(std::string_view name) const {
  return get<std::int64_t>(values_, name, "a whole number");
}

std::int64_t Parameters::integer_or(std::string_view name, std::int64_t fallback) const {
  return contains(name) ? integer(name) : fallback;
}

double Parameters::number(std::string_view name) const {
  return get<double>(values_, name, "a number");
}

const std::string& Parameters::text(std::string_view name) const {
  return get<std::string>(values_, name, "text");
}

const Integers& Parameters::integers(std::string_view name) const {
  return get<Integers>(values_, name, "a list of whole numbers");
}

std::string accepted_values(const Option& option) {
  const std::string from =
      std::isfinite(option.minimum) ? fmt::format(" from {}", option.minimum) : "";
  switch (option.kind) {
    case Option::Kind::integer:
      return "a whole number" + from;
    case Option::Kind::flag:
      return "0 or 1";
    case Option::Kind::number:
      return "a number" + from + " that is finite in float32";
    case Option::Kind::choice:
      return fmt::format("one of {}", fmt::join(option.choices, ", "));
    case Option::Kind::integers:
      break;
  }
  return "whole numbers" + from + ", such as 2,1,3";
}

Parameters resolve(std::span<const Option> options, const Parameters& given) {
  Parameters resolved;
  for (const Option& option : options) {
    if (option.fallback) resolved.set(option.name, *option.fallback);
  }
  for (const auto& [name, value] : given.values()) {
    const auto option = std::ranges::find(options, name, &Option::name);
    if (option == options.end()) {
      refuse("unknown parameter {} (set to {}); {}", in_quotes(name), to_string(value),
             internal::suggest(name, internal::names_of(options)));
    }
    std::optional<ParameterValue> coerced = coerce(*option, value);
    if (!coerced) {
      const bool is_too_large = option->kind == Option::Kind::integer &&
                                std::abs(as_number(value).value_or(0)) >= kExactIntegerLimit;
      refuse("parameter '{}' is {}; set it to {}{}", name, to_string(value),
             accepted_values(*option), is_too_large ? ", below 2^53" : "");
    }
    resolved.set(name, std::move(*coerced));
  }
  return resolved;
}

}  // namespace twinrank
