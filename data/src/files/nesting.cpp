// Measures how deeply a JSON or TOML text nests without parsing it, by counting the brackets and
// dots that are outside strings and comments.

#include "files/nesting.h"

#include <algorithm>
#include <array>
#include <span>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// The delimiters of one kind of string or comment. Brackets between them do not count as nesting.
struct Delimiters {
  std::string_view open;
  std::string_view close;
  bool has_escapes = false;
};

constexpr std::array<Delimiters, 3> kJsonDelimiters = {
    {{"\"", "\"", /*has_escapes=*/true}, {"//", "\n"}, {"/*", "*/"}}};
/// The first match wins, so triple quotes come before single ones.
constexpr std::array<Delimiters, 5> kTomlDelimiters = {{{R"(""")", R"(""")", /*has_escapes=*/true},
                                                        {"'''", "'''"},
                                                        {"\"", "\"", /*has_escapes=*/true},
                                                        {"'", "'"},
                                                        {"#", "\n"}}};

/// The length of the string or comment that `text` starts with, or 1 if it starts with neither.
std::size_t token_length(std::string_view text, std::span<const Delimiters> delimiters) {
  const auto kind = std::ranges::find_if(
      delimiters, [&](const Delimiters& each) { return text.starts_with(each.open); });
  if (kind == delimiters.end()) return 1;
  std::size_t end = kind->open.size();
  while (end < text.size() && !text.substr(end).starts_with(kind->close))
    end += kind->has_escapes && text[end] == '\\' ? 2 : 1;
  // In TOML, the contents of a triple-quoted string may end with a quote, so skip the whole run.
  const bool is_triple = kind->close.size() == 3;
  end = is_triple ? text.find_first_not_of(kind->close, end) : end + kind->close.size();
  return std::min(end, text.size());
}

void require_shallow(std::string_view text, const std::string& path,
                     std::span<const Delimiters> delimiters) {
  int brackets = 0;
  int dots = 0;
  for (std::size_t at = 0; at < text.size(); at += token_length(text.substr(at), delimiters)) {
    const auto is_one_of = [&](std::string_view marks) {
      return marks.find(text[at]) != std::string_view::npos;
    };
    if (is_one_of("[{")) ++brackets;
    if (is_one_of("]}")) --brackets;
    if (is_one_of(".")) ++dots;
    // Each of these characters ends a dotted key or a number.
    if (is_one_of("=,#\n")) dots = 0;
    if (brackets + dots > kMostNesting) {
      internal::refuse("{}:{}: the file nests more than {} levels deep; flatten it", path,
                       1 + std::ranges::count(text.substr(0, at), '\n'), kMostNesting);
    }
  }
}

}  // namespace

void require_shallow_json(std::string_view text, const std::string& path) {
  require_shallow(text, path, kJsonDelimiters);
}

std::size_t json_token_length(std::string_view text) { return token_length(text, kJsonDelimiters); }

void require_shallow_toml(std::string_view text, const std::string& path) {
  require_shallow(text, path, kTomlDelimiters);
}

}  // namespace twinrank::data
