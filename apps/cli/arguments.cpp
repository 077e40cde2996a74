// Splits a command line with Boost.Program_options, and converts and checks the flags' values.

#include "arguments.h"

#include <algorithm>
#include <boost/program_options.hpp>
#include <charconv>
#include <sstream>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::apps {
namespace {

namespace po = boost::program_options;
using internal::in_quotes;
using internal::refuse;

/// "output" for "output,o".
std::string long_name(const Flag& flag) {
  const std::string name = flag.name;
  return name.substr(0, name.find(','));
}

/// Every value is declared as a string. The getters of Arguments convert the values, so that their
/// errors can give the flag, the value and the remedy.
po::options_description declare(std::span<const Flag> flags) {
  constexpr unsigned kLineLength = 100;
  po::options_description options("Options", kLineLength);
  for (const Flag& flag : flags) {
    if (flag.value_name == kNoValue) {
      options.add_options()(flag.name, flag.help);
    } else {
      options.add_options()(flag.name, po::value<std::string>()->value_name(flag.value_name),
                            flag.help);
    }
  }
  return options;
}

/// Returns the flags and operands in the order typed. An operand has an empty `string_key`.
std::vector<po::option> parse(std::span<const Flag> flags, const std::vector<std::string>& words) {
  const po::options_description options = declare(flags);
  // Abbreviated flags are refused, because adding a flag could change what an abbreviation means.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  try {
    return po::command_line_parser(words).options(options).style(style).run().options;
  } catch (const po::unknown_option& error) {
    std::vector<std::string> known;
    for (const Flag& flag : flags) known.push_back("--" + long_name(flag));
    const std::string word = error.get_option_name();
    const std::string name = word.substr(0, word.find('='));
    refuse("unknown option {}; {}", in_quotes(name), internal::suggest(name, known));
  } catch (const po::error& error) {
    refuse("{}; --help shows the options", error.what());
  }
}

}  // namespace

Arguments::Arguments(std::span<const Flag> flags, const Operands& operands,
                     const std::vector<std::string>& words)
    : words_(words) {
  const Flag* last_flag = nullptr;
  for (const po::option& option : parse(flags, words)) {
    if (option.string_key.empty()) {
      // Boost takes b=2 in "--set a=1 b=2" for an operand, but it is the flag's second value.
      const std::string word = option.value.empty() ? "" : option.value.front();
      const bool is_another_value =
          last_flag != nullptr && last_flag->repeatable && word.find('=') != std::string::npos;
      if (is_another_value) {
        values_[long_name(*last_flag)].push_back(word);
      } else {
        operands_.push_back(word);
      }
      continue;
    }
    last_flag = &*std::ranges::find(flags, option.string_key, long_name);
    if (has(option.string_key) && !last_flag->repeatable) {
      refuse("--{} is given twice; give the flag once", option.string_key);
    }
    values_[option.string_key].push_back(option.value.empty() ? "" : option.value.front());
  }
  // With all the values known, list the files that they name.
  if (operands.file) add_files(*operands.file, "the argument", operands_);
  for (const Flag& flag : flags) {
    if (flag.file) add_files(*flag.file, "--" + long_name(flag), all(long_name(flag)));
  }
}

void Arguments::add_files(const NamedFile& file, const std::string& named_by,
                          std::span<const std::string> values) {
  for (const std::string& value : values) {
    // A flag whose file was forgotten takes the next flag for its value.
    if (file.access == data::FileAccess::write && value.starts_with("--")) {
      internal::refuse(
          "{0} is followed by {1}, which looks like a flag; give a file's name, or write ./{1}",
          named_by, value);
    }
    for (const std::string& path : split_list(value, file.is_list ? "," : ""))
      files_.push_back({file.access, file.kind, path, named_by});
  }
}

std::vector<std::string> Arguments::all(std::string_view flag) const {
  return has(flag) ? values_.find(flag)->second : std::vector<std::string>{};
}

std::optional<std::string> Arguments::text(std::string_view flag) const {
  return has(flag) ? std::optional(all(flag).front()) : std::nullopt;
}

std::optional<std::uint64_t> Arguments::number(std::string_view flag, std::uint64_t least,
                                               std::uint64_t most) const {
  const std::optional<std::string> word = text(flag);
  if (!word) return std::nullopt;
  std::uint64_t value = 0;
  const char* word_end = word->data() + word->size();
  const auto [end, error] = std::from_chars(word->data(), word_end, value);
  if (error != std::errc{} || end != word_end || value < least || value > most) {
    refuse("--{} is {}; use a whole number from {} to {}", flag, in_quotes(*word), least, most);
  }
  return value;
}

std::optional<std::chrono::duration<double>> Arguments::duration(std::string_view flag) const {
  const std::optional<std::string> word = text(flag);
  if (!word) return std::nullopt;
  using internal::parse_quantity;
  // A number without a unit is in seconds. Text that cannot be parsed becomes 0, and is refused.
  const double seconds = parse_quantity(*word, internal::Unit::seconds)
                             .value_or(parse_quantity(*word, internal::Unit::none).value_or(0));
  if (seconds <= 0) {
    refuse("--{} is {}; use a time above 0, such as 500ms, 30s, 5m, 12h or 60d", flag,
           in_quotes(*word));
  }
  return std::chrono::duration<double>(seconds);
}

std::optional<std::size_t> Arguments::choice(std::string_view flag,
                                             const std::vector<std::string>& choices) const {
  const std::optional<std::string> word = text(flag);
  if (!word) return std::nullopt;
  const auto found = std::ranges::find(choices, *word);
  if (found == choices.end())
    refuse("--{} is {}; {}", flag, in_quotes(*word), internal::suggest(*word, choices));
  return found - choices.begin();
}

void Arguments::require(std::string_view flag, std::string_view example) const {
  if (!has(flag)) refuse("--{0} is missing; add the flag, as in `--{0} {1}`", flag, example);
}

std::string Arguments::required(std::string_view flag, std::string_view example) const {
  require(flag, example);
  return all(flag).front();
}

std::string flag_help(std::span<const Flag> flags) {
  std::ostringstream help;
  help << declare(flags);
  return help.str();
}

std::vector<std::string> split_list(const std::string& list, const char* separators) {
  std::vector<std::string> items;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find_first_of(separators, start), list.size());
    items.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

}  // namespace twinrank::apps
