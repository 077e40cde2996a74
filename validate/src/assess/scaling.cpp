#include <fmt/format.h>

#include "assess/patterns.h"

namespace twinrank::validate {
namespace {

using references::square;

template <typename Use>
void for_each_element(std::span<const Row> rows, const Use& use) {
  for (const Row& row : rows) {
    for (std::int64_t i = row.first; i < row.first + row.length; ++i) use(*row.shard, i);
  }
}

/// The mean squared error, in deviations, once the factor is taken out. Scaling rounds once more.
double misfit_of(std::span<const Row> rows, double factor) {
  double squares = 0;
  double count = 0;
  for_each_element(rows, [&](const Shard& shard, std::int64_t i) {
    const double gap = (shard.claimed(i) / factor) - shard.expected(i);
    const references::Roundoff roundoff =
        references::Roundoff::of(shard.dtype()) + references::Roundoff{0x1p-80};
    if (gap != 0) {
      squares += square(gap) / (square(shard.deviation(i)) +
                                (roundoff.variance_at(shard.claimed(i)) / square(factor)));
    }
    if (shard.expected(i) != 0) ++count;
  });
  return squares / count;
}

double best_factor(std::span<const Row> rows) {
  double overlap = 0;
  double squares = 0;
  for_each_element(rows, [&](const Shard& shard, std::int64_t i) {
    overlap += shard.claimed(i) * shard.expected(i);
    squares += square(shard.expected(i));
  });
  return overlap / squares;
}

/// Rounds the factor to the size of any group, or its inverse, that it is near.
Finding with_groups(double factor, const Layout& layout) {
  Finding finding{
      .kind = Finding::Kind::scaled, .text = fmt::format("by {:.4g}", factor), .factor = factor};
  const auto consider = [&](const char* name, int size, const char* words) {
    const bool is_inverse = factor < 1;
    const double exact = is_inverse ? 1.0 / size : size;
    if (size == 1 || std::abs((factor / exact) - 1) > 0.005) return;
    if (finding.groups.empty()) {
      finding.text = is_inverse ? fmt::format("by 1/{0}, and {0} is the size of {1}", size, words)
                                : fmt::format("by {}, the size of {}", size, words);
    } else {
      finding.text += fmt::format(" and of {}", words);
    }
    finding.factor = exact;
    finding.groups.emplace_back(name);
  };
  consider("group", layout.group_size, "the algorithm's group");
  consider("dp", layout.copies, "the dp group");
  if (layout.copies > 1 && layout.group_size > 1)
    consider("world", layout.copies * layout.group_size, "the world");
  return finding;
}

}  // namespace

std::optional<Finding> find_scaling(std::span<const Row> rows, const Layout& layout) {
  constexpr double kMostMisfit = 4;
  const double factor = best_factor(rows);
  const double misfit = misfit_of(rows, factor);
  const bool fits = misfit <= kMostMisfit && 4 * misfit < misfit_of(rows, 1);
  if (!fits) return std::nullopt;
  Finding finding = with_groups(factor, layout);
  // Any one number is some multiple of any other.
  const bool is_scant = std::ssize(rows) * rows.front().length < 3;
  if (is_scant && finding.groups.empty()) return std::nullopt;
  finding.location = rows.front().location();
  return finding;
}

}  // namespace twinrank::validate
