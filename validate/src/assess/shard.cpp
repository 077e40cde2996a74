#include "assess/shard.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <set>

#include "elements.h"

namespace twinrank::validate {
namespace {

using references::square;

// The limits, in deviations. docs/validation.md says how they were set.

constexpr double kMostForAnElement = 10;
/// For the root mean square of many errors, and what is added to its square for a single one.
constexpr double kMostOnAverage = 1.5;
constexpr double kMostByLuck = 6;

Array as_scalar(double value, DType dtype) {
  return Array::from_floats({dtype, {}}, std::array{static_cast<float>(value)});
}

double largest_finite(DType dtype) {
  if (dtype == DType::float16) return 65504;
  return dtype == DType::bfloat16 ? 0x1.fep127 : std::numeric_limits<float>::max();
}

references::Roundoff coarser_roundoff(DType a, DType b) {
  const references::Roundoff first = references::Roundoff::of(a);
  const references::Roundoff second = references::Roundoff::of(b);
  return {std::max(first.relative, second.relative), std::max(first.underflow, second.underflow)};
}

/// Equal values err alike, so a tensor of few values has few independent errors.
double distinct_among(std::span<const double> values) {
  constexpr std::size_t kPlenty = 1000;
  std::set<double> distinct;
  for (const double value : values) {
    if (std::isfinite(value)) distinct.insert(value);
    if (distinct.size() == kPlenty) return HUGE_VAL;
  }
  return static_cast<double>(distinct.size());
}

}  // namespace

Shard::Shard(int rank, Array claimed, Array ours, const Expected* exact)
    : rank_(rank),
      claimed_(std::move(claimed)),
      ours_(std::move(ours)),
      exact_(exact),
      last_rounding_(coarser_roundoff(claimed_.dtype(), ours_.dtype())),
      errors_(std::min(claimed_.shape().elements(), ours_.shape().elements())),
      is_wrong_(errors_.size()) {
  for (std::int64_t i = 0; i < size(); ++i) errors_[i] = static_cast<float>(error_at(i));
  blame(0, size(), kMostForAnElement);
  if (!may_round() || size() == 0) return;
  const std::int64_t row = shape().axes() == 0 ? 1 : shape()[-1];
  for (std::int64_t first = 0; first < size(); first += row) judge_together(first, row);
  judge_together(0, size());
}

double Shard::deviation(std::int64_t index) const {
  if (!may_round()) return 0;
  const double variance = exact_->variances[index];
  // An infinity nearby can spoil the estimate, and must not excuse every error.
  return std::sqrt((std::isfinite(variance) ? variance : 0) +
                   last_rounding_.variance_at(expected(index)));
}

double Shard::error_at(std::int64_t index) const {
  if (!may_round()) return bits_at(claimed_, index) == bits_at(ours_, index) ? 0 : HUGE_VAL;
  const double value = claimed(index);
  const double exact = expected(index);
  if (!std::isfinite(value) || !std::isfinite(exact)) return non_finite_error_at(index);
  if (value == exact) return 0;
  const double error = std::abs(value - exact) / deviation(index);
  // Our own result is right by definition.
  return value == ours_.number_at(index) ? std::min(error, 1.0) : error;
}

/// Whether a sum ends as an infinity or as NaN depends on its order, and on how terms are masked.
double Shard::non_finite_error_at(std::int64_t index) const {
  const double value = claimed(index);
  const double exact = expected(index);
  const double ours = ours_.number_at(index);
  if (std::isfinite(value)) {
    // The reference multiplies masked terms by 0, so its NaNs can spread further than ours.
    const double typical = std::sqrt(last_rounding_.variance_at(1 + std::abs(ours)));
    return std::isfinite(ours) ? std::abs(value - ours) / (kMostForAnElement * typical) : HUGE_VAL;
  }
  if (std::isnan(value)) return std::isfinite(exact) && std::isfinite(ours) ? HUGE_VAL : 0;
  if (value == ours || std::isnan(ours) || std::isnan(exact)) return 0;
  const bool may_overflow =
      std::abs(exact) + (kMostByLuck * deviation(index)) > largest_finite(dtype());
  return may_overflow && std::signbit(value) == std::signbit(exact) ? 0 : HUGE_VAL;
}

void Shard::blame(std::int64_t first, std::int64_t count, double least_error) {
  for (std::int64_t i = first; i < first + count; ++i) {
    if (is_wrong_[i] || errors_[i] <= least_error) continue;
    is_wrong_[i] = true;
    ++wrong_elements_;
  }
}

/// Errors that are each possible may be too many together. Those already blamed are left out, so
/// that a few large ones do not bring their neighbours under suspicion.
void Shard::judge_together(std::int64_t first, std::int64_t count) {
  double squares = 0;
  double counted = 0;
  double largest = 0;
  for (std::int64_t i = first; i < first + count; ++i) {
    // Padding and other exact zeros would dilute the mean.
    if (is_wrong_[i] || (errors_[i] == 0 && expected(i) == 0)) continue;
    squares += square(errors_[i]);
    largest = std::max<double>(largest, errors_[i]);
    ++counted;
  }
  const auto passes_with = [&](double independent_errors) {
    return squares <= counted * (square(kMostOnAverage) +
                                 (square(kMostByLuck) / std::max(1.0, independent_errors)));
  };
  const double independent = counted / static_cast<double>(exact_->elements_sharing_error);
  if (passes_with(independent) ||
      passes_with(
          std::min(independent, distinct_among(std::span(exact_->values).subspan(first, count))))) {
    return;
  }
  blame(first, count, largest > 2 * kMostOnAverage ? 2 * kMostOnAverage : kMostOnAverage);
}

bool Shard::would_fit(std::int64_t index, const Shard& other, std::int64_t other_index) const {
  if (!may_round()) return bits_at(claimed_, index) == bits_at(other.ours_, other_index);
  return std::abs(claimed(index) - other.expected(other_index)) <=
         kMostByLuck * other.deviation(other_index);
}

Location Shard::location_of(std::int64_t index) const {
  // A jagged vector may end before the place where it is wrong.
  return {rank_, shape().axes() == 1 ? std::vector{index} : coordinates(shape(), index)};
}

Mismatch Shard::mismatch_at(std::int64_t index) const {
  Mismatch mismatch{location_of(index), number_text(claimed_, index)};
  if (may_round()) {
    mismatch.expected = fmt::format("{:.9g}", expected(index));
    mismatch.ulps = ulps_between(claimed_, index, as_scalar(expected(index), dtype()), 0);
    return mismatch;
  }
  mismatch.expected = number_text(ours_, index);
  mismatch.ulps = ulps_between(claimed_, index, ours_, index);
  if (mismatch.value == mismatch.expected) {
    mismatch.value = text_with_bits(claimed_, index);
    mismatch.expected = text_with_bits(ours_, index);
  }
  return mismatch;
}

}  // namespace twinrank::validate
