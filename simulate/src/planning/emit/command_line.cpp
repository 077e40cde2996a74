#include "planning/emit/command_line.h"

#include <fmt/ranges.h>

namespace twinrank::simulate::emit {
namespace {

std::string shell_word(const std::string& word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

void CommandLine::add_list(std::string_view name, std::span<const std::string> values) {
  std::string& line = lines_.emplace_back(name);
  for (const std::string& value : values) line += " " + shell_word(value);
}

void CommandLine::add_if(bool is_wanted, std::string_view name) {
  if (is_wanted) add(name);
}

std::string CommandLine::text() const {
  return fmt::format("{}{}{}{}\n", remarks_, gaps_, requests_, fmt::join(lines_, " \\\n"));
}

}  // namespace twinrank::simulate::emit
