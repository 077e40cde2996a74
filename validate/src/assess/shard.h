#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "references/noise.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// One rank's part of an output, beside what it should be, with each element judged.
class Shard {
 public:
  /// Without `exact`, the claimed bits must be ours. Where the sizes differ, as a jagged tensor's
  /// can, it covers the elements that both have.
  Shard(int rank, Array claimed, Array ours, const Expected* exact);

  /// All of an output may be wrong where no one rank has enough errors to tell.
  static void judge_together(std::span<Shard> shards);

  int rank() const { return rank_; }
  const Shape& shape() const { return ours_.shape(); }
  DType dtype() const { return claimed_.dtype(); }
  std::int64_t size() const { return std::ssize(errors_); }
  /// How many more elements it has than it should.
  std::int64_t surplus() const { return claimed_.shape().elements() - shape().elements(); }
  bool may_round() const { return exact_ != nullptr; }

  double claimed(std::int64_t index) const { return claimed_.number_at(index); }
  double expected(std::int64_t index) const {
    return may_round() ? exact_->values[index] : ours_.number_at(index);
  }
  /// The error that correct code has there, as a root mean square.
  double deviation(std::int64_t index) const;
  /// The claimed element's, in deviations.
  double error(std::int64_t index) const { return errors_[index]; }

  bool is_wrong(std::int64_t index) const { return is_wrong_[index]; }
  bool is_wrong() const { return wrong_elements_ > 0 || surplus() != 0; }
  std::int64_t wrong_elements() const { return wrong_elements_; }

  /// Whether the claimed element would be right in another place.
  bool would_fit(std::int64_t index, const Shard& other, std::int64_t other_index) const;

  Location location_of(std::int64_t index) const;
  Mismatch mismatch_at(std::int64_t index) const;

 private:
  class Tally;

  double error_at(std::int64_t index) const;
  double non_finite_error_at(std::int64_t index) const;
  void blame(std::int64_t first, std::int64_t count, double least_error);
  void judge_stretch(std::int64_t first, std::int64_t count);

  int rank_;
  Array claimed_;
  Array ours_;
  const Expected* exact_;
  references::Roundoff last_rounding_;
  std::vector<float> errors_;
  std::vector<bool> is_wrong_;
  std::int64_t wrong_elements_ = 0;
};

/// One output, by rank.
using Shards = std::vector<Shard>;

}  // namespace twinrank::validate
