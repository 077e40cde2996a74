#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank {

/// Flags are the integers 0 and 1.
using ParameterValue = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>;

std::string to_string(const ParameterValue& value);

/// An algorithm's settings, by name. Each getter throws InputError if the name is absent or its
/// value has another type. Only `integer_or` accepts an absent name.
class Parameters {
 public:
  Parameters() = default;
  Parameters(std::initializer_list<Named<ParameterValue>::value_type> values) : values_(values) {}

  void set(const std::string& name, ParameterValue value);
  bool contains(std::string_view name) const { return values_.contains(name); }
  const Named<ParameterValue>& values() const { return values_; }

  std::int64_t integer(std::string_view name) const;
  std::int64_t integer_or(std::string_view name, std::int64_t fallback) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double number(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const std::vector<std::int64_t>& integers(std::string_view name) const;

  bool operator==(const Parameters&) const = default;

 private:
  Named<ParameterValue> values_;
};

/// Declares one parameter or size of an algorithm. `twinrank list` shows the declaration, and
/// `resolve` checks values against it.
struct Option {
  enum class Kind : std::uint8_t { integer, flag, number, choice, integers };

  std::string name;
  Kind kind = Kind::integer;
  std::string help;
  /// The default value. An option without a default stays absent unless the user sets it.
  std::optional<ParameterValue> fallback;
  /// Whether a run fails if the option is absent.
  bool required = false;
  /// The smallest value of an integer, a number, or each element of a list.
  double minimum = -std::numeric_limits<double>::infinity();
  /// The allowed values of a `choice`.
  std::vector<std::string> choices;
};

/// Describes the values that an option accepts, for help and errors: "a whole number from 1".
std::string accepted_values(const Option& option);

/// Converts each given value to its option's kind, parsing strings such as "128K" or "2,1,3", and
/// adds the defaults. Throws InputError for an unknown name or an invalid value.
Parameters resolve(std::span<const Option> options, const Parameters& given);

}  // namespace twinrank
