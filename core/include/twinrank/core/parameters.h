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

/// Named values. Each getter throws InputError if the name is absent or holds another kind.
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

/// Declares one parameter or size: `twinrank list` shows it, and values are checked against it.
struct Option {
  enum class Kind : std::uint8_t { integer, flag, number, choice, integers };

  std::string name;
  Kind kind = Kind::integer;
  std::string help;
  /// What stands in where it is absent. Without one, it stays absent.
  std::optional<ParameterValue> fallback;
  /// Whether a run needs it to be given.
  bool required = false;
  double minimum = -std::numeric_limits<double>::infinity();
  std::vector<std::string> choices;
};

/// What an option accepts, in words: "a whole number from 1".
std::string accepted_values(const Option& option);

/// Gives each value its option's kind, reading text where that is what was typed, and adds the
/// fallbacks. Throws InputError for an unknown name or a value that does not fit.
Parameters resolve(std::span<const Option> options, const Parameters& given);

}  // namespace twinrank
