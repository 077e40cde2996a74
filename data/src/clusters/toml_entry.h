#pragma once

#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {

/// One key of a TOML file with its value. The getters check the value's type, and throw InputError
/// with the file, the line, the key and a remedy.
struct TomlEntry {
  /// Throws InputError: "PLACE: KEY is VALUE; REMEDY".
  [[noreturn]] void refuse(std::string_view remedy) const {
    std::ostringstream text;
    node.visit(
        [&](const auto& value) { text << toml::toml_formatter(value, toml::format_flags::none); });
    const std::string shown =
        node.is_value() ? text.str() : std::string(node.is_table() ? "a table" : "a list");
    internal::refuse("{}: {} is {}; {}", place(), key, shown, remedy);
  }
  /// Throws InputError for an unknown key, and suggests the closest of the `known` keys.
  [[noreturn]] void refuse_unknown_key(const std::vector<std::string>& known) const {
    internal::refuse("{}: unknown key {}; {}", place(), internal::in_quotes(key),
                     internal::suggest(key, known));
  }
  /// The location for messages, such as "ours.toml:12".
  std::string place() const { return fmt::format("{}:{}", path, node.source().begin.line); }

  std::string text() const {
    if (!node.is_string()) refuse("use text in quotes");
    return node.value_or(std::string());
  }
  bool flag() const {
    if (!node.is_boolean()) refuse("use true or false, without quotes");
    return node.value_or(false);
  }
  int count() const {
    constexpr double kIntLimit = 0x1p31;
    // NaN is unequal to its own truncation, so anything that is not a number is refused too.
    const double value = node.is_number() ? node.value<double>().value_or(NAN) : NAN;
    if (value != std::trunc(value) || std::abs(value) >= kIntLimit)
      refuse("use a whole number below 2^31, without quotes");
    return static_cast<int>(value);
  }
  /// A number with its unit, such as "200 Gb/s", converted to bytes, seconds or FLOPs.
  double quantity(internal::Unit unit) const {
    if (unit == internal::Unit::bytes_per_second && node.value_or(std::string()) == "unlimited")
      return kUnlimited;
    std::optional<double> value = internal::parse_quantity(node.value_or(std::string()), unit);
    if (unit == internal::Unit::none && node.is_number()) value = node.value<double>();
    if (!value || !std::isfinite(*value)) {
      refuse(fmt::format("use a number{}, {}",
                         unit == internal::Unit::none ? "" : " with its unit, in quotes",
                         internal::quantity_examples(unit)));
    }
    return *value;
  }
  /// `names` are the enumerators' spellings, in the enumeration's order.
  template <typename Enum>
  Enum choice(const std::vector<std::string>& names) const {
    const auto found = std::ranges::find(names, text());
    if (found == names.end()) refuse(internal::suggest(text(), names));
    return static_cast<Enum>(found - names.begin());
  }

  std::vector<TomlEntry> children() const {
    if (!node.is_table()) refuse("use a table");
    std::vector<TomlEntry> all;
    for (const auto& [name, child] : *node.as_table()) {
      all.push_back(
          {path, key.empty() ? std::string(name) : fmt::format("{}.{}", key, name.str()), child});
    }
    return all;
  }
  /// The entries of a table that must have exactly these keys, in the order of `names`.
  template <std::size_t kCount>
  std::vector<TomlEntry> fields(const std::array<const char*, kCount>& names) const {
    std::vector<std::string> known;
    known.reserve(kCount);
    for (const char* name : names) known.push_back(fmt::format("{}.{}", key, name));
    const std::vector<TomlEntry> given = children();
    for (const TomlEntry& child : given) {
      if (std::ranges::count(known, child.key) == 0) child.refuse_unknown_key(known);
    }
    std::vector<TomlEntry> ordered;
    for (const std::string& name : known) {
      const auto found = std::ranges::find(given, name, &TomlEntry::key);
      if (found == given.end()) internal::refuse("{}: {} is missing; add it", place(), name);
      ordered.push_back(*found);
    }
    return ordered;
  }
  /// "memory" for the key "gpu.memory".
  std::string last_name() const { return key.substr(key.rfind('.') + 1); }

  const std::string& path;
  /// The full dotted key. It is empty for the root table.
  std::string key;
  const toml::node& node;
};

}  // namespace twinrank::data
