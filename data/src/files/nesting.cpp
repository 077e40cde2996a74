#include "files/nesting.h"

#include <algorithm>
#include <array>
#include <span>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// A kind of string or comment, within which brackets mean nothing.
struct Enclosure {
  std::string_view open;
  std::string_view close;
  bool has_escapes = false;
};

constexpr std::array<Enclosure, 3> kJsonEnclosures = {
    {{"\"", "\"", true}, {"//", "\n"}, {"/*", "*/"}}};
constexpr std::array<Enclosure, 5> kTomlEnclosures = {
    {{R"(""")", R"(""")", true}, {"'''", "'''"}, {"\"", "\"", true}, {"'", "'"}, {"#", "\n"}}};

/// Of the string or comment that the text starts with, or else 1.
std::size_t token_length(std::string_view text, std::span<const Enclosure> enclosures) {
  const auto kind = std::ranges::find_if(
      enclosures, [&](const Enclosure& each) { return text.starts_with(each.open); });
  if (kind == enclosures.end()) return 1;
  std::size_t end = kind->open.size();
  while (end < text.size() && !text.substr(end).starts_with(kind->close))
    end += kind->has_escapes && text[end] == '\\' ? 2 : 1;
  // In TOML, what is between triple quotes may itself end with a quote.
  const bool is_triple = kind->close.size() == 3;
  end = is_triple ? text.find_first_not_of(kind->close, end) : end + kind->close.size();
  return std::min(end, text.size());
}

void require_shallow(std::string_view text, const std::string& path,
                     std::span<const Enclosure> enclosures) {
  int brackets = 0;
  int dots = 0;
  for (std::size_t at = 0; at < text.size(); at += token_length(text.substr(at), enclosures)) {
    const auto is_one_of = [&](std::string_view marks) {
      return marks.find(text[at]) != std::string_view::npos;
    };
    if (is_one_of("[{")) ++brackets;
    if (is_one_of("]}")) --brackets;
    if (is_one_of(".")) ++dots;
    if (is_one_of("=,#\n")) dots = 0;
    if (brackets + dots > kMostNesting) {
      internal::refuse("{}:{}: it nests more than {} levels deep; flatten it", path,
                       1 + std::ranges::count(text.substr(0, at), '\n'), kMostNesting);
    }
  }
}

}  // namespace

void require_shallow_json(std::string_view text, const std::string& path) {
  require_shallow(text, path, kJsonEnclosures);
}

void require_shallow_toml(std::string_view text, const std::string& path) {
  require_shallow(text, path, kTomlEnclosures);
}

}  // namespace twinrank::data
