#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank::apps {

struct Flag {
  /// "output,o" has a one-letter form too.
  const char* name;
  /// What stands for its value in the help. Null for a switch.
  const char* value_name;
  const char* help;
  bool repeatable = false;
};

/// A command's parsed command line. Parsing and every getter throw InputError.
class Arguments {
 public:
  Arguments(std::span<const Flag> flags, const std::vector<std::string>& words);

  /// As they were typed.
  const std::vector<std::string>& words() const { return words_; }
  const std::vector<std::string>& operands() const { return operands_; }
  bool has(std::string_view flag) const { return values_.contains(flag); }
  std::vector<std::string> all(std::string_view flag) const;
  std::optional<std::string> text(std::string_view flag) const;
  std::optional<std::uint64_t> number(std::string_view flag, std::uint64_t least,
                                      std::uint64_t most) const;
  /// "90", "90s", "1.5m" or "250ms", above 0.
  std::optional<std::chrono::duration<double>> duration(std::string_view flag) const;
  /// The word's place among the choices.
  std::optional<std::size_t> choice(std::string_view flag,
                                    const std::vector<std::string>& choices) const;
  /// `example` is a value for it, for the message if it is absent.
  std::string required(std::string_view flag, std::string_view example) const;

 private:
  std::vector<std::string> words_;
  std::vector<std::string> operands_;
  Named<std::vector<std::string>> values_;
};

std::string flag_help(std::span<const Flag> flags);

}  // namespace twinrank::apps
