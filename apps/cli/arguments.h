#pragma once

// Declaring a command's flags and operands (positional arguments), and reading their values.

#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/data/internal/file_uses.h"

namespace twinrank::apps {

using data::FileKind;

/// Declares that a flag or an operand names a file. Before the command runs, main.cpp checks these
/// files (see data/internal/file_uses.h), and refuses an output that would overwrite:
/// - an input that holds a different kind of data, as when a report is given a fixture's path;
/// - another output of the same command; or
/// - a read-only file.
struct NamedFile {
  data::FileAccess access;
  FileKind kind;
  /// Whether one value can list several files, with commas between them.
  bool is_list = false;
};

constexpr NamedFile reads(FileKind kind) { return {data::FileAccess::read, kind}; }
constexpr NamedFile reads_list_of(FileKind kind) {
  return {data::FileAccess::read, kind, /*is_list=*/true};
}
constexpr NamedFile writes(FileKind kind) { return {data::FileAccess::write, kind}; }

/// The `value_name` of a flag that is only a switch, such as --json.
constexpr const char* kNoValue = nullptr;

struct Flag {
  /// The name without dashes. "output,o" declares both --output and -o.
  const char* name;
  /// The placeholder for the flag's value in the help, or kNoValue.
  const char* value_name;
  const char* help;
  std::optional<NamedFile> file;
  bool repeatable = false;
};

/// The positional arguments that a command takes.
struct Operands {
  static constexpr std::size_t kAnyNumber = std::numeric_limits<std::size_t>::max();

  std::size_t least = 0;
  std::size_t most = 0;
  std::optional<NamedFile> file;
};

/// A parsed command line. The constructor and every getter throw InputError for a bad value, and
/// the getters that return an optional give nothing for a flag that is absent.
class Arguments {
 public:
  Arguments(std::span<const Flag> flags, const Operands& operands,
            const std::vector<std::string>& words);

  /// Everything after the command's name, as the user typed it.
  const std::vector<std::string>& words() const { return words_; }
  const std::vector<std::string>& operands() const { return operands_; }
  /// Every file that the flags and operands name.
  const std::vector<data::FileUse>& files() const { return files_; }

  bool has(std::string_view flag) const { return values_.contains(flag); }
  /// Every value of a repeatable flag.
  std::vector<std::string> all(std::string_view flag) const;
  std::optional<std::string> text(std::string_view flag) const;
  std::optional<std::uint64_t> number(std::string_view flag, std::uint64_t least,
                                      std::uint64_t most) const;
  /// A time above 0, such as "90", "90s", "1.5m" or "250ms".
  std::optional<std::chrono::duration<double>> duration(std::string_view flag) const;
  /// The index of the flag's value in `choices`.
  std::optional<std::size_t> choice(std::string_view flag,
                                    const std::vector<std::string>& choices) const;
  /// Only checks that the flag was given, and throws if not. `example` is a sample value for the
  /// error message: "--FLAG is missing; add the flag, as in `--FLAG EXAMPLE`".
  void require(std::string_view flag, std::string_view example) const;
  /// The getter for a mandatory flag: calls `require`, and then returns the flag's value.
  std::string required(std::string_view flag, std::string_view example) const;

 private:
  /// Adds the paths in `values` to `files_`. `named_by` tells error messages where the user typed
  /// them: a flag, such as "--output", or "the argument" for an operand.
  void add_files(const NamedFile& file, const std::string& named_by,
                 std::span<const std::string> values);

  std::vector<std::string> words_;
  std::vector<std::string> operands_;
  /// The values of each flag that was given, by its long name. A switch has one empty value.
  Named<std::vector<std::string>> values_;
  std::vector<data::FileUse> files_;
};

/// The "Options" section of a command's help.
std::string flag_help(std::span<const Flag> flags);

/// Splits `list` at any of the characters in `separators`. Empty items are kept.
std::vector<std::string> split_list(const std::string& list, const char* separators);

}  // namespace twinrank::apps
