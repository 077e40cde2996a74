// Marks the wrong elements in one rank's tensor. An error is the distance from the "claimed" value
// of the code under test to the reference's "expected" value. It is measured in "deviations":
// standard deviations of the rounding error that correct code has in that element.

#include "judge/shard.h"

#include <fmt/format.h>

#include <cmath>
#include <unordered_set>
#include <utility>

#include "judge/elements.h"

namespace twinrank::validate {
namespace {

// The limits, in deviations. An element is wrong if its own error is over kElementLimit. A sample
// of n independent errors is wrong if its mean square is over limit^2 + kOutlier^2 / n.
//
// Correct code has a mean square of about 1. The limits above 1 are margins for the approximations
// in the references' variances, and were set with the study (docs/validation.md). The second term
// leaves room for one outlier, which matters when n is small. If errors are Gaussian, a correct
// sample of any size fails with a probability below 1e-7.

/// Larger than kOutlier, because an output has millions of elements and errors that come from a few
/// dominant roundings are not Gaussian.
constexpr double kElementLimit = 10;
/// For one row, and for one rank's tensor.
constexpr double kPartLimit = 1.5;
/// For all ranks together, where the variances' local inaccuracies average out.
constexpr double kWholeLimit = 1.35;
/// The largest error that is taken for chance. A Gaussian exceeds it once in 500 million.
constexpr double kOutlier = 6;

/// An output that is stored in another type than expected is allowed the coarser type's rounding.
Roundoff coarser_roundoff(DType a, DType b) {
  const Roundoff first = Roundoff::of(a);
  const Roundoff second = Roundoff::of(b);
  return {std::max(first.relative, second.relative), std::max(first.underflow, second.underflow)};
}

}  // namespace

/// A set of errors that are each plausible alone, but may be too large on average.
class Shard::ErrorSample {
 public:
  void add(const Shard& shard, std::int64_t first, std::int64_t count) {
    for (std::int64_t i = first; i < first + count; ++i) {
      // Elements already marked wrong are left out, or a few large errors would condemn the rest.
      // Exact zeros are left out too, or padding would dilute the mean.
      if (shard.is_wrong(i) || (shard.error(i) == 0 && shard.expected(i) == 0)) continue;
      squares_ += square(shard.error(i));
      largest_ = std::max(largest_, shard.error(i));
      ++count_;
    }
    sharing_error_ = std::max(sharing_error_, shard.expected_->elements_sharing_error);
    values_.push_back(std::span(shard.expected_->values).subspan(first, count));
  }

  /// Returns nothing if the sample is within `rms_limit`. Otherwise returns the error above which
  /// elements should be marked wrong, which at least one element exceeds.
  std::optional<double> failure_threshold(double rms_limit) const {
    const auto passes_with = [&](double elements) {
      // Elements that share one rounding error count as a single independent error.
      const double independent = std::max(1.0, elements / static_cast<double>(sharing_error_));
      return squares_ <= count_ * (square(rms_limit) + (square(kOutlier) / independent));
    };
    // Counting distinct values is slow, so the test first tries without that allowance.
    if (passes_with(count_) || passes_with(std::min(count_, distinct_values()))) return {};
    // The higher threshold marks fewer correct elements, and so keeps patterns visible.
    return largest_ > 2 * rms_limit ? 2 * rms_limit : rms_limit;
  }

 private:
  /// Equal values tend to round alike, so replicas and tensors with few distinct values have fewer
  /// independent errors than elements.
  double distinct_values() const {
    // From 1000 independent errors on, the allowance for an outlier is under 2% of the limit.
    const auto enough = static_cast<std::size_t>(1000 * sharing_error_);
    std::unordered_set<double> distinct;
    for (const std::span<const double> values : values_) {
      for (const double value : values) {
        if (std::isfinite(value)) distinct.insert(value);
        if (distinct.size() == enough) return HUGE_VAL;
      }
    }
    return static_cast<double>(distinct.size());
  }

  double squares_ = 0;
  double count_ = 0;
  double largest_ = 0;
  std::int64_t sharing_error_ = 1;
  std::vector<std::span<const double>> values_;
};

Shard::Shard(int rank, Array claimed, const Expected& expected, const Array* trusted,
             const Layout& layout)
    : rank_(rank),
      claimed_(std::move(claimed)),
      expected_(&expected),
      layout_(&layout),
      trusted_(trusted == nullptr ? std::nullopt : std::optional(*trusted)),
      may_round_(allows_rounding(expected)),
      final_rounding_(coarser_roundoff(claimed_.dtype(), expected.type.dtype)),
      errors_(std::min(claimed_.shape().elements(), shape().elements())),
      is_wrong_(errors_.size()) {
  // The tests go from single elements to rows to the whole tensor, so that a local error is marked
  // where it is and does not count against the larger samples.
  for (std::int64_t i = 0; i < size(); ++i) errors_[i] = static_cast<float>(error_at(i));
  mark_errors_above(kElementLimit, /*first=*/0, size());
  if (!may_round() || size() == 0) return;
  const std::int64_t row_length = shape().axes() == 0 ? 1 : std::min(shape()[-1], size());
  for (std::int64_t first = 0; first < size(); first += row_length) judge_range(first, row_length);
  judge_range(/*first=*/0, size());
}

double Shard::deviation(std::int64_t index) const {
  if (!may_round()) return 0;
  const double variance = expected_->variances[index];
  // An infinite input can make a variance non-finite, and that must not excuse every error.
  return std::sqrt((std::isfinite(variance) ? variance : 0) +
                   final_rounding_.variance_at(expected(index)));
}

bool Shard::equals_trusted(std::int64_t index) const {
  return trusted_ && claimed(index) == trusted_->number_at(index);
}

double Shard::error_at(std::int64_t index) const {
  if (!may_round()) return would_fit(index, *this, index) ? 0 : HUGE_VAL;
  const double value = claimed(index);
  const double exact = expected(index);
  if (!std::isfinite(value) || !std::isfinite(exact)) return non_finite_error_at(index);
  if (value == exact) return 0;
  const double error = std::abs(value - exact) / deviation(index);
  // A trusted result is correct by definition, so it counts as a typical error at most.
  return equals_trusted(index) ? std::min(error, 1.0) : error;
}

/// Whether a sum ends as an infinity or as NaN depends on the order of its terms and on how they
/// are masked, so the two are largely interchangeable. A finite value never stands for either.
double Shard::non_finite_error_at(std::int64_t index) const {
  const double value = claimed(index);
  const double exact = expected(index);
  if (equals_trusted(index)) return 0;
  if (std::isfinite(value)) return HUGE_VAL;
  if (std::isnan(value)) {
    const bool is_masked = !expected_->may_be_nan.empty() && expected_->may_be_nan[index];
    const bool trusted_is_non_finite = trusted_ && !std::isfinite(trusted_->number_at(index));
    return !std::isfinite(exact) || trusted_is_non_finite || is_masked ? 0 : HUGE_VAL;
  }
  // The claimed value is an infinity. It may stand for NaN, or for a value that could overflow.
  if (std::isnan(exact)) return 0;
  const bool may_overflow =
      std::abs(exact) + (kOutlier * deviation(index)) > overflow_threshold(dtype());
  return may_overflow && std::signbit(value) == std::signbit(exact) ? 0 : HUGE_VAL;
}

void Shard::mark_errors_above(double limit, std::int64_t first, std::int64_t count) {
  for (std::int64_t i = first; i < first + count; ++i) {
    if (is_wrong_[i] || errors_[i] <= limit) continue;
    is_wrong_[i] = true;
    ++wrong_elements_;
  }
}

void Shard::judge_range(std::int64_t first, std::int64_t count) {
  ErrorSample sample;
  sample.add(*this, first, count);
  if (const auto threshold = sample.failure_threshold(kPartLimit)) {
    mark_errors_above(*threshold, first, count);
  }
}

void Shard::judge_together(std::span<Shard> shards) {
  ErrorSample sample;
  for (const Shard& shard : shards) {
    if (shard.may_round()) sample.add(shard, /*first=*/0, shard.size());
  }
  if (const auto threshold = sample.failure_threshold(kWholeLimit)) {
    for (Shard& shard : shards) shard.mark_errors_above(*threshold, /*first=*/0, shard.size());
  }
}

bool Shard::would_fit(std::int64_t index, const Shard& other, std::int64_t other_index) const {
  if (!may_round() && other.trusted_) {
    return bits_at(claimed_, index) == bits_at(*other.trusted_, other_index);
  }
  const double value = claimed(index);
  const double wanted = other.expected(other_index);
  if (!may_round()) return value == wanted || (std::isnan(value) && std::isnan(wanted));
  return std::abs(value - wanted) <= kOutlier * other.deviation(other_index);
}

Location Shard::location_of(std::int64_t index) const {
  // In a jagged vector that is too long, the index may lie past the end of the expected shape.
  Location location{rank_, shape().axes() == 1 ? std::vector{index} : coordinates(shape(), index)};
  const std::optional<int> axis = layout_->token_axis;
  if (layout_->sample != nullptr && axis && shape().has_axis(*axis)) {
    location.index[shape().from_front(*axis)] = layout_->position_of(shape(), index);
  }
  return location;
}

Mismatch Shard::mismatch_at(std::int64_t index) const {
  Mismatch mismatch{location_of(index), number_text(claimed_, index)};
  if (may_round() || !trusted_) {
    mismatch.expected = may_round() ? fmt::format("{:.9g}", expected(index))
                                    : number_text(dtype(), expected(index));
    mismatch.ulps = ulps_from(claimed_, index, expected(index));
    return mismatch;
  }
  // An exact output with a trusted result is compared with that result's bits.
  mismatch.expected = number_text(*trusted_, index);
  mismatch.ulps = ulps_between(claimed_, index, *trusted_, index);
  // Two NaNs can differ in their bits and still print alike.
  if (mismatch.value == mismatch.expected) {
    mismatch.value = text_with_bits(claimed_, index);
    mismatch.expected = text_with_bits(*trusted_, index);
  }
  return mismatch;
}

}  // namespace twinrank::validate
