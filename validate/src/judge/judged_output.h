#pragma once

// The implementation of `judge` (twinrank/validate/judge.h), in stages. `assess` uses the stages to
// skip the search for patterns, and to ask whether the errors look like rounding noise.

#include <deque>
#include <span>
#include <vector>

#include "judge/layout.h"
#include "judge/shard.h"
#include "twinrank/validate/judge.h"

namespace twinrank::validate {

/// One output, with each element on each rank marked as correct or wrong.
class JudgedOutput {
 public:
  /// Takes the arguments of `judge`. `expected` and `sample` must outlive this object.
  JudgedOutput(std::span<const Array> claimed, std::span<const Expected> expected,
               const OutputLayout& layout, const JudgeOptions& options,
               const RowSample* sample = nullptr);
  /// The shards point into `completed_`, so a copy would dangle.
  JudgedOutput(const JudgedOutput&) = delete;
  JudgedOutput& operator=(const JudgedOutput&) = delete;

  /// The result of `judge`.
  OutputAssessment assessment() const;
  /// The same without the findings, which take longer to search for.
  OutputAssessment summary() const;
  /// Whether the errors are small, widespread and unrelated to the values, as rounding errors are.
  bool looks_like_noise() const;

 private:
  /// Copies of the expected values that came without variances, with assumed variances added.
  std::deque<Expected> completed_;
  Shards shards_;
  Layout layout_;
};

/// Regroups a reference's result by output name. A rank that lacks an output gets an empty tensor.
Named<std::vector<Expected>> by_output(Answer answer);

/// Each rank's tensor of that name. A rank that lacks the tensor gets an empty one.
std::vector<Array> on_each_rank(std::span<const Arrays> ranks, std::string_view name);

}  // namespace twinrank::validate
