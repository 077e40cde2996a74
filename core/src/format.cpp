// Formats the pieces of error messages: source lines, lists of ranks, quoted names, suggestions for
// misspelt names, and sizes.

#include "twinrank/core/internal/format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

namespace twinrank::internal {
namespace {

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

/// The Levenshtein distance, ignoring case, computed one row of the table at a time.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string to_text(const Site& site) {
  const std::string_view path = site.file_name();
  return fmt::format("{}:{}", path.substr(path.find_last_of('/') + 1), site.line());
}

std::string rank_list(std::span<const int> ranks) {
  constexpr std::size_t kMaxRanges = 6;
  if (ranks.size() == 1) return fmt::format("rank {}", ranks[0]);
  std::vector<std::string> ranges;
  // Each iteration prints one run of consecutive ranks, from ranks[first] to ranks[last].
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (ranges.size() == kMaxRanges) {
      return fmt::format("ranks {}, ... ({} in all)", fmt::join(ranges, ", "), ranks.size());
    }
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? fmt::to_string(ranks[first])
                                   : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("ranks {}", fmt::join(ranges, ", "));
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kMaxBytes = 200;
  std::string safe = "'";
  for (const char letter : text.substr(0, kMaxBytes)) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_control = code < 0x20 || code == 0x7f;
    safe += is_control ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return safe + (text.size() > kMaxBytes ? "...'" : "'");
}

std::string suggest(std::string_view unknown, std::span<const std::string> known) {
  if (known.empty()) return "none are accepted here, so remove this name";
  const auto distance = [&](const std::string& name) { return edit_distance(unknown, name); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  // A name counts as a typo if about a third of the letters or fewer differ.
  if (distance(nearest) <= (nearest.size() + 1) / 3) {
    return fmt::format("did you mean '{}'?", nearest);
  }
  return fmt::format("choose from {}", fmt::join(known, ", "));
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(double size_bytes) {
  constexpr std::array<std::string_view, 6> kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  std::size_t unit = 0;
  for (; size_bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) size_bytes /= 1024;
  return fmt::format("{:.{}f} {}", size_bytes, unit == 0 ? 0 : 2, kUnits[unit]);
}

}  // namespace twinrank::internal
