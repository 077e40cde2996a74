#pragma once

// Decides which elements of an output are wrong. The other files in judge/ describe the wrong
// elements.
//
// "Claimed" values come from the code under test, and "expected" values from the float64 reference.
// "Trusted" values are optional, and come from code that is known to be correct. A "deviation" is
// the standard deviation of the error that rounding gives an element.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "judge/layout.h"
#include "judge/roundoff.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// Integers must be exact, even if a reference leaves `may_round` at its default.
inline bool allows_rounding(const Expected& expected) {
  return expected.may_round && is_float(expected.type.dtype);
}

/// One rank's tensor of an output, with each element compared with its expected value. Indices are
/// flat and row-major.
class Shard {
 public:
  /// `expected` and `layout` must outlive the shard. Rounding needs variances. `trusted`
  /// may be null. If a jagged tensor has the wrong length, only the common prefix is compared.
  Shard(int rank, Array claimed, const Expected& expected, const Array* trusted,
        const Layout& layout);

  /// Tests the errors of all ranks as one sample, which can show a bug too small for any one rank.
  static void judge_together(std::span<Shard> shards);

  int rank() const { return rank_; }
  /// The expected shape.
  const Shape& shape() const { return expected_->type.shape; }
  /// The type in which the claimed values are stored.
  DType dtype() const { return claimed_.dtype(); }
  /// The number of elements that were compared.
  std::int64_t size() const { return std::ssize(errors_); }
  /// The claimed number of elements minus the expected number.
  std::int64_t surplus() const { return claimed_.shape().elements() - shape().elements(); }
  bool may_round() const { return may_round_; }

  double claimed(std::int64_t index) const { return claimed_.number_at(index); }
  double expected(std::int64_t index) const {
    return trusted_ && !may_round_ ? trusted_->number_at(index) : expected_->values[index];
  }
  /// The standard deviation of the element's error in correct code, with the final rounding.
  double deviation(std::int64_t index) const;
  /// The claimed element's error, in deviations. An error that no rounding explains is infinite.
  double error(std::int64_t index) const { return errors_[index]; }

  bool is_wrong(std::int64_t index) const { return is_wrong_[index]; }
  bool is_wrong() const { return wrong_elements_ > 0 || surplus() != 0; }
  std::int64_t wrong_elements() const { return wrong_elements_; }

  /// Whether the claimed element at `index` would be correct at `other_index` of `other`.
  bool would_fit(std::int64_t index, const Shard& other, std::int64_t other_index) const;

  Location location_of(std::int64_t index) const;
  Mismatch mismatch_at(std::int64_t index) const;

 private:
  class ErrorSample;

  double error_at(std::int64_t index) const;
  double non_finite_error_at(std::int64_t index) const;
  bool equals_trusted(std::int64_t index) const;
  void mark_errors_above(double limit, std::int64_t first, std::int64_t count);
  void judge_range(std::int64_t first, std::int64_t count);

  int rank_;
  Array claimed_;
  const Expected* expected_;
  const Layout* layout_;
  std::optional<Array> trusted_;
  bool may_round_;
  Roundoff final_rounding_;
  std::vector<float> errors_;
  std::vector<bool> is_wrong_;
  std::int64_t wrong_elements_ = 0;
};

/// One output, indexed by rank.
using Shards = std::vector<Shard>;

}  // namespace twinrank::validate
