#include "assess/shard.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <unordered_set>

#include "elements.h"

namespace twinrank::validate {
namespace {

using references::square;

// The limits, in deviations. docs/validation.md says how they were set.

constexpr double kMostForAnElement = 10;
/// For the root mean square of many errors, and what is added to its square for a single one.
constexpr double kMostForAPart = 1.5;
constexpr double kMostForTheWhole = 1.35;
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

}  // namespace

/// Errors that are each possible may be too many together.
class Shard::Tally {
 public:
  /// Those already blamed are left out, so that a few large ones bring no suspicion on the rest.
  void add(const Shard& shard, std::int64_t first, std::int64_t count) {
    for (std::int64_t i = first; i < first + count; ++i) {
      // Padding and other exact zeros would dilute the mean.
      if (shard.is_wrong(i) || (shard.error(i) == 0 && shard.expected(i) == 0)) continue;
      squares_ += square(shard.error(i));
      largest_ = std::max(largest_, shard.error(i));
      ++counted_;
    }
    sharing_error_ = std::max(sharing_error_, shard.exact_->elements_sharing_error);
    values_.push_back(std::span(shard.exact_->values).subspan(first, count));
  }

  /// Above which error elements are to blame, if together they pass `most_on_average`.
  std::optional<double> excess_over(double most_on_average) const {
    const auto passes_with = [&](double elements) {
      const double independent = std::max(1.0, elements / static_cast<double>(sharing_error_));
      return squares_ <= counted_ * (square(most_on_average) + (square(kMostByLuck) / independent));
    };
    if (passes_with(counted_) || passes_with(std::min(counted_, distinct_values()))) return {};
    return largest_ > 2 * most_on_average ? 2 * most_on_average : most_on_average;
  }

 private:
  /// Equal values err alike, so copies and tensors of few values have few independent errors.
  double distinct_values() const {
    const auto plenty = static_cast<std::size_t>(1000 * sharing_error_);
    std::unordered_set<double> distinct;
    for (const std::span<const double> values : values_) {
      for (const double value : values) {
        if (std::isfinite(value)) distinct.insert(value);
        if (distinct.size() == plenty) return HUGE_VAL;
      }
    }
    return static_cast<double>(distinct.size());
  }

  double squares_ = 0;
  double counted_ = 0;
  double largest_ = 0;
  std::int64_t sharing_error_ = 1;
  std::vector<std::span<const double>> values_;
};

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
  for (std::int64_t first = 0; first < size(); first += row) judge_stretch(first, row);
  judge_stretch(0, size());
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
  if (std::isfinite(value)) return value == ours ? 0 : HUGE_VAL;
  if (std::isnan(value)) {
    const bool is_masked = !exact_->may_be_nan.empty() && exact_->may_be_nan[index];
    return std::isfinite(exact) && std::isfinite(ours) && !is_masked ? HUGE_VAL : 0;
  }
  if (value == ours || std::isnan(exact)) return 0;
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

void Shard::judge_stretch(std::int64_t first, std::int64_t count) {
  Tally tally;
  tally.add(*this, first, count);
  if (const auto least_error = tally.excess_over(kMostForAPart)) blame(first, count, *least_error);
}

void Shard::judge_together(std::span<Shard> shards) {
  Tally tally;
  for (const Shard& shard : shards) {
    if (shard.may_round()) tally.add(shard, 0, shard.size());
  }
  if (const auto least_error = tally.excess_over(kMostForTheWhole)) {
    for (Shard& shard : shards) shard.blame(0, shard.size(), *least_error);
  }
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
