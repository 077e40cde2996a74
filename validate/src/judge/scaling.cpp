// Finds values that are correct up to one common factor, as when gradients are summed and not
// averaged. "Claimed" values come from the code under test, and "expected" values from the
// reference. A "deviation" is the standard deviation of an element's rounding error.

#include <fmt/format.h>

#include <cmath>

#include "judge/patterns.h"

namespace twinrank::validate {
namespace {

template <typename Use>
void for_each_element(std::span<const Row> rows, const Use& use) {
  for (const Row& row : rows) {
    for (std::int64_t i = row.first; i < row.first + row.length; ++i) use(*row.shard, i);
  }
}

/// The mean squared error, in deviations, after dividing the claimed values by `factor`. The
/// deviations include one more rounding, for the multiplication by the factor.
double mean_square_residual(std::span<const Row> rows, double factor) {
  double squares = 0;
  double count = 0;
  for_each_element(rows, [&](const Shard& shard, std::int64_t i) {
    const double gap = (shard.claimed(i) / factor) - shard.expected(i);
    // The tiny second term avoids a division by 0 for integers, which have no roundoff.
    const Roundoff roundoff = Roundoff::of(shard.dtype()) + Roundoff{.relative = 0x1p-80};
    if (gap != 0) {
      squares += square(gap) / (square(shard.deviation(i)) +
                                (roundoff.variance_at(shard.claimed(i)) / square(factor)));
    }
    if (shard.expected(i) != 0) ++count;
  });
  return squares / count;
}

/// The f that minimises the sum of (claimed - f expected)^2.
double least_squares_factor(std::span<const Row> rows) {
  double dot_product = 0;
  double squares = 0;
  for_each_element(rows, [&](const Shard& shard, std::int64_t i) {
    dot_product += shard.claimed(i) * shard.expected(i);
    squares += square(shard.expected(i));
  });
  return dot_product / squares;
}

/// If the factor is within 0.5% of a group's size or of the inverse of that size, the finding names
/// the group and gives the exact factor. The margin covers one rounding to bfloat16.
Finding scaling_finding(double factor, const Layout& layout) {
  Finding finding{
      .kind = Finding::Kind::scaled, .text = fmt::format("by {:.4g}", factor), .factor = factor};
  const auto consider = [&](const char* name, int size, const char* description) {
    const bool is_inverse = factor < 1;
    const double exact = is_inverse ? 1.0 / size : size;
    if (size == 1 || std::abs((factor / exact) - 1) > 0.005) return;
    if (finding.groups.empty()) {
      finding.text = is_inverse
                         ? fmt::format("by 1/{0}, and {0} is the size of {1}", size, description)
                         : fmt::format("by {}, the size of {}", size, description);
    } else {
      finding.text += fmt::format(" and of {}", description);
    }
    finding.factor = exact;
    finding.groups.emplace_back(name);
  };
  consider("group", layout.group_size, "the algorithm's group");
  consider("dp", layout.data_parallel_size, "the dp group");
  if (layout.data_parallel_size > 1 && layout.group_size > 1)
    consider("world", layout.data_parallel_size * layout.group_size, "the world");
  return finding;
}

}  // namespace

std::optional<Finding> find_scaling(std::span<const Row> rows, const Layout& layout) {
  // After division by the factor, the values must be within 2 deviations as a root mean square, and
  // at least twice as close as before. The residuals are squares, so both limits appear as 4.
  constexpr double kLargestResidual = 4;
  const double factor = least_squares_factor(rows);
  const double residual = mean_square_residual(rows, factor);
  const bool fits =
      residual <= kLargestResidual && 4 * residual < mean_square_residual(rows, /*factor=*/1);
  if (!fits) return std::nullopt;
  Finding finding = scaling_finding(factor, layout);
  // One or two numbers fit some factor by chance, so they count only if the factor is a group size.
  const bool has_few_elements = std::ssize(rows) * rows.front().length < 3;
  if (has_few_elements && finding.groups.empty()) return std::nullopt;
  finding.location = rows.front().location();
  return finding;
}

}  // namespace twinrank::validate
