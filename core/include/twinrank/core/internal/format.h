#pragma once

// Helpers for writing error messages, and fmt formatters for DType, Shape and TensorType.

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "twinrank/core/error.h"
#include "twinrank/core/shape.h"
#include "twinrank/core/tensor.h"

namespace twinrank::internal {

template <typename T>
struct ToStringFormatter : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(to_string(value), context);
  }
};

/// Throws InputError with the formatted message.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Returns `work()`. If `work` throws InputError, rethrows it with the prefix "PLACE: ".
template <typename Work>
auto with_error_context(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

/// The file's name, without its folder, and the line: "moe.cpp:41".
std::string to_text(const Site& site);

/// "rank 3", or "ranks 0-2, 5". `ranks` must be sorted. A long list is truncated, and ends with the
/// total count.
std::string rank_list(std::span<const int> ranks);

/// Quotes a user's text for a message. Control characters are escaped, and long text is truncated.
std::string in_quotes(std::string_view text);

/// The remedy for an unknown name: "did you mean 'x'?" if a known name is close, and otherwise the
/// list of known names.
std::string suggest(std::string_view unknown, std::span<const std::string> known);

/// The `name` of each item.
template <typename Items>
std::vector<std::string> names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

/// Finds an item by its `name`. Otherwise throws InputError: "unknown KIND 'name'; SUGGESTION".
template <typename Item>
const Item& find_named(std::span<const Item> items, std::string_view name, std::string_view kind) {
  for (const Item& item : items) {
    if (item.name == name) return item;
  }
  refuse("unknown {} {}; {}", kind, in_quotes(name), suggest(name, names_of(items)));
}

/// A count with a regular English noun: "1 rank", "8 ranks".
std::string counted(std::size_t count, std::string_view noun);

/// A size in binary units: "1.50 GiB".
std::string byte_size(double size_bytes);

}  // namespace twinrank::internal

template <>
struct fmt::formatter<twinrank::DType> : twinrank::internal::ToStringFormatter<twinrank::DType> {};
template <>
struct fmt::formatter<twinrank::Shape> : twinrank::internal::ToStringFormatter<twinrank::Shape> {};
template <>
struct fmt::formatter<twinrank::TensorType>
    : twinrank::internal::ToStringFormatter<twinrank::TensorType> {};
