// The entry point of the judge, which compares the "claimed" tensors of the code under test with a
// float64 reference's "expected" values. This file checks the arguments and connects the stages:
// shard.cpp marks the wrong elements, summary.cpp counts them, and patterns.cpp looks for a cause.

#include "twinrank/validate/judge.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "judge/assumed_variances.h"
#include "judge/judged_output.h"
#include "judge/patterns.h"
#include "judge/summary.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

using internal::counted;
using internal::refuse;

void require_same_ranks(std::size_t claimed, std::size_t given, std::string_view what) {
  if (given == claimed) return;
  refuse("there are claimed values for {} and {} for {}; give one entry for each rank",
         counted(claimed, "rank"), what, counted(given, "rank"));
}

/// Checks that the vectors in `expected` have one entry for each element.
void require_complete(const Expected& expected, bool needs_values) {
  const auto require_size = [&](const auto& entries, const char* field, bool may_be_empty) {
    if (std::ssize(entries) == expected.type.shape.elements()) return;
    if (entries.empty() && may_be_empty) return;
    refuse("Expected::{} has size {}, but the type is {}; give one for each element", field,
           entries.size(), expected.type);
  };
  require_size(expected.values, "values", /*may_be_empty=*/!needs_values);
  require_size(expected.variances, "variances", /*may_be_empty=*/true);
  require_size(expected.may_be_nan, "may_be_nan", /*may_be_empty=*/true);
  const auto negative = std::ranges::find_if(expected.variances, [](double v) { return v < 0; });
  if (negative != expected.variances.end()) {
    refuse("Expected::variances[{}] is {}; give the square of the deviation",
           negative - expected.variances.begin(), *negative);
  }
}

void require_comparable(const Array& claimed, const Expected& expected, const Array* trusted,
                        bool is_jagged) {
  const TensorType& type = expected.type;
  const bool shape_fits = claimed.shape() == type.shape ||
                          (is_jagged && claimed.shape().axes() == 1 && type.shape.axes() == 1);
  // An output that may round can be stored in any floating type.
  const bool dtype_fits =
      claimed.dtype() == type.dtype || (allows_rounding(expected) && is_float(claimed.dtype()));
  if (!shape_fits || !dtype_fits) {
    refuse("the claimed tensor is {}, but the expected type is {}; give both the same {}",
           claimed.type(), type, shape_fits ? "dtype" : "shape");
  }
  if (trusted != nullptr && trusted->type() != type) {
    refuse("the trusted result is {}, but the expected type is {}; give both the same type",
           trusted->type(), type);
  }
  // An exact output is compared with the trusted result if there is one, and then needs no values.
  require_complete(expected, /*needs_values=*/allows_rounding(expected) || trusted == nullptr);
}

}  // namespace

OutputLayout OutputLayout::with_data_parallel_size(int size) const {
  if (size < 1) refuse("the data-parallel size is {}; give at least 1", size);
  OutputLayout layout = *this;
  layout.data_parallel_size_ = size;
  return layout;
}

OutputLayout OutputLayout::with_token_axis(int axis) const {
  OutputLayout layout = *this;
  layout.token_axis_ = axis;
  layout.sequence_chunks_.reset();
  return layout;
}

OutputLayout OutputLayout::with_sequence_axis(int axis, int chunks) const {
  if (chunks < 1) refuse("the sequence axis has {} chunks; give at least 1", chunks);
  OutputLayout layout = with_token_axis(axis);
  layout.sequence_chunks_ = chunks;
  return layout;
}

OutputLayout OutputLayout::with_jagged_length() const {
  OutputLayout layout = *this;
  layout.is_jagged_ = true;
  return layout;
}

JudgeOptions JudgeOptions::with_intermediate_type(DType dtype) const {
  if (!is_working_float(dtype)) {
    refuse("the intermediate type is {}; give a floating type that kernels compute with", dtype);
  }
  JudgeOptions options = *this;
  options.intermediate_type_ = dtype;
  return options;
}

JudgeOptions JudgeOptions::with_least_magnitude(double magnitude) const {
  if (!std::isfinite(magnitude) || magnitude < 0) {
    refuse("the least magnitude is {}; give a finite number that is not negative", magnitude);
  }
  JudgeOptions options = *this;
  options.least_magnitude_ = magnitude;
  return options;
}

JudgeOptions JudgeOptions::with_trusted_results(std::vector<Array> results) const {
  JudgeOptions options = *this;
  options.trusted_results_ = std::move(results);
  return options;
}

JudgedOutput::JudgedOutput(std::span<const Array> claimed, std::span<const Expected> expected,
                           const OutputLayout& layout, const JudgeOptions& options,
                           const RowSample* sample) {
  const std::vector<Array>& trusted = options.trusted_results_;
  if (claimed.empty()) refuse("there are no claimed values; give one tensor for each rank");
  require_same_ranks(claimed.size(), expected.size(), "expected values");
  if (!trusted.empty()) require_same_ranks(claimed.size(), trusted.size(), "trusted results");
  layout_ = Layout::of(expected, layout.data_parallel_size_, layout.token_axis_,
                       layout.sequence_chunks_, sample);

  // Each Shard judges one rank as it is constructed. The variances that a reference leaves out are
  // estimated from all ranks, which is done once and only if some rank needs it.
  std::optional<AssumedVariances> assumed;
  for (int rank = 0; rank < std::ssize(claimed); ++rank) {
    const Array* trusted_here = trusted.empty() ? nullptr : &trusted[rank];
    const Expected* expected_here = &expected[rank];
    internal::with_error_context(fmt::format("rank {}", rank), [&] {
      require_comparable(claimed[rank], *expected_here, trusted_here, layout.is_jagged_);
    });
    if (allows_rounding(*expected_here) && expected_here->variances.empty()) {
      if (!assumed) assumed.emplace(expected, options.intermediate_type_, options.least_magnitude_);
      expected_here = &completed_.emplace_back(assumed->added_to(*expected_here));
    }
    shards_.emplace_back(rank, claimed[rank], *expected_here, trusted_here, layout_);
  }
  Shard::judge_together(shards_);
}

OutputAssessment JudgedOutput::assessment() const {
  OutputAssessment output = summary();
  if (output.verdict == Verdict::wrong) output.findings = find_patterns(shards_, layout_);
  return output;
}

OutputAssessment JudgedOutput::summary() const { return summarise(shards_, layout_); }

bool JudgedOutput::looks_like_noise() const { return errors_look_like_noise(shards_); }

OutputAssessment judge(std::span<const Array> claimed, std::span<const Expected> expected,
                       const OutputLayout& layout, const JudgeOptions& options) {
  return JudgedOutput(claimed, expected, layout, options).assessment();
}

Named<std::vector<Expected>> by_output(Answer answer) {
  const Expected absent{.type = Array().type(), .may_round = false};
  Named<std::vector<Expected>> outputs;
  for (std::size_t rank = 0; rank < answer.size(); ++rank) {
    for (auto& [name, expected] : answer[rank]) {
      std::vector<Expected>& by_rank =
          outputs.try_emplace(name, answer.size(), absent).first->second;
      by_rank[rank] = std::move(expected);
    }
  }
  return outputs;
}

std::vector<Array> on_each_rank(std::span<const Arrays> ranks, std::string_view name) {
  std::vector<Array> tensors;
  for (const Arrays& rank : ranks) {
    const auto found = rank.find(name);
    tensors.push_back(found == rank.end() ? Array() : found->second);
  }
  return tensors;
}

}  // namespace twinrank::validate
