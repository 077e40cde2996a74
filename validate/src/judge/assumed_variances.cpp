// Estimates the variance of each element's rounding error from the output's magnitudes alone, for
// references that give no variances. A "deviation" is one standard deviation of that error.

#include "judge/assumed_variances.h"

#include <algorithm>
#include <cmath>

#include "judge/roundoff.h"

namespace twinrank::validate {
namespace {

// The two counts below give a lone element, which the judge allows about 6 deviations, an error of
// 2^-16 of its magnitude in float32, 2^-8 in float16 and 2^-5 in bfloat16. An output of many
// elements must be several times closer than that on average.

/// Roundings in float32, which mostly come from dot products with hundreds of terms.
constexpr double kFloat32Roundings = 600;
/// Roundings to the coarsest type in use, one for each intermediate tensor that is stored.
constexpr double kNarrowRoundings = 10;

/// The mean square of the values, leaving out zeros (often padding) and non-finite values.
class MeanSquare {
 public:
  void add(std::span<const double> values) {
    for (const double value : values) {
      if (value == 0 || !std::isfinite(value)) continue;
      squares_ += square(value);
      ++count_;
    }
  }
  double result() const { return count_ == 0 ? 0 : squares_ / count_; }

 private:
  double squares_ = 0;
  double count_ = 0;
};

}  // namespace

AssumedVariances::AssumedVariances(std::span<const Expected> expected, DType intermediate_type,
                                   double least_magnitude)
    : intermediate_type_(intermediate_type),
      least_magnitude_(least_magnitude),
      ranks_(static_cast<double>(expected.size())) {
  MeanSquare whole_output;
  for (const Expected& rank : expected) whole_output.add(rank.values);
  output_mean_square_ = whole_output.result();
}

Expected AssumedVariances::added_to(Expected expected) const {
  // `narrow` is one rounding to the coarser of the intermediate type and the output type. `local`
  // is all the rounding within one rank.
  const Roundoff narrow =
      std::ranges::max({Roundoff::of(intermediate_type_), Roundoff::of(expected.type.dtype)}, {},
                       &Roundoff::relative);
  const Roundoff local =
      (Roundoff::of(DType::float32) * kFloat32Roundings) + (narrow * kNarrowRoundings);
  // A ring reduction rounds at each of its ranks - 1 hops, and the square of its partial sum is on
  // average half the square of the total.
  const Roundoff hops = narrow * ((ranks_ - 1) / 2);
  // With one independent term of `least_magnitude_` from each rank, the square of a partial sum
  // grows to about this value, even if the terms cancel in the end.
  const double least_sum_square = ranks_ * square(least_magnitude_);

  const Shape& shape = expected.type.shape;
  const std::int64_t row_length = shape.axes() < 2 ? 1 : shape[-1];
  for (std::int64_t first = 0; first < shape.elements(); first += row_length) {
    const auto row = std::span(expected.values).subspan(first, row_length);
    MeanSquare row_mean_square;
    row_mean_square.add(row);
    // An element may be small only because its terms cancel, and then its error is as large as the
    // error of the other elements in its row and in the output.
    const double typical_square =
        std::max({row_mean_square.result(), output_mean_square_, square(least_magnitude_)});
    for (const double value : row) {
      const double value_square = std::max(typical_square, square(value));
      expected.variances.push_back(
          local.variance_at(std::sqrt(value_square)) +
          hops.variance_at(std::sqrt(std::max(value_square, least_sum_square))));
    }
  }
  // A row may share one rounded factor, as it does after a softmax or a normalisation.
  expected.elements_sharing_error = std::max(expected.elements_sharing_error, row_length);
  return expected;
}

}  // namespace twinrank::validate
