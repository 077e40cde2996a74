#pragma once

// Words for messages: formatters for core's types, lists, and suggestions.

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

/// Throws InputError.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `place` before the message of any InputError.
template <typename Work>
auto placed(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

/// "moe.cpp:41"
std::string to_text(const Site& site);

/// "rank 3", or "ranks 0-2, 5". The ranks must ascend. A long list is cut short, with its count.
std::string rank_list(std::span<const int> ranks);

/// Text from a file or a command line, in quotes, made safe for one line of a terminal.
std::string in_quotes(std::string_view text);

/// The remedy for an unknown name: "did you mean 'x'?", or else the known names.
std::string suggest(std::string_view unknown, std::span<const std::string> known);

/// The `name` of each item.
template <typename Items>
std::vector<std::string> names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

/// The item of that name. Throws InputError, which says what `kind` of thing is unknown.
template <typename Item>
const Item& find_named(std::span<const Item> items, std::string_view name, std::string_view kind) {
  for (const Item& item : items) {
    if (item.name == name) return item;
  }
  refuse("unknown {} {}; {}", kind, in_quotes(name), suggest(name, names_of(items)));
}

/// "1 rank", "8 ranks"
std::string counted(std::size_t count, std::string_view noun);

/// "1.50 GiB"
std::string byte_size(double size_bytes);

}  // namespace twinrank::internal

template <>
struct fmt::formatter<twinrank::DType> : twinrank::internal::ToStringFormatter<twinrank::DType> {};
template <>
struct fmt::formatter<twinrank::Shape> : twinrank::internal::ToStringFormatter<twinrank::Shape> {};
template <>
struct fmt::formatter<twinrank::TensorType>
    : twinrank::internal::ToStringFormatter<twinrank::TensorType> {};
