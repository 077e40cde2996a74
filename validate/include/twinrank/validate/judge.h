#pragma once

// The judge decides whether one output is correct to within rounding, and describes the errors if
// it is not. It compares the "claimed" values, from the code under test, with the "expected"
// values, from a float64 reference. `assess` and `sweep` use this judge, and you can call it on
// your own tensors. See docs/validation.md.

#include <optional>
#include <span>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate {

class JudgedOutput;

/// How an output is distributed over the ranks. The judge uses the layout to draw the error map and
/// to name patterns. By default all ranks form one replica, and the output has no token axis.
class OutputLayout {
 public:
  /// The ranks form `size` data-parallel replicas, each of consecutive ranks.
  OutputLayout with_data_parallel_size(int size) const;
  /// `axis` counts tokens that are computed independently, as in an MoE.
  OutputLayout with_token_axis(int axis) const;
  /// `axis` counts the tokens of a sequence that was split among the ranks. One rank's tensor holds
  /// `chunks` equal runs of consecutive tokens: 1 for a contiguous shard, 2 for ring attention's
  /// zigzag layout, or one for each rank of the replica after an all-gather.
  OutputLayout with_sequence_axis(int axis, int chunks = 1) const;
  /// The output is a vector whose length depends on the data, so a wrong length is a wrong result.
  OutputLayout with_jagged_length() const;

 private:
  friend JudgedOutput;

  int data_parallel_size_ = 1;
  std::optional<int> token_axis_;
  std::optional<int> sequence_chunks_;
  bool is_jagged_ = false;
};

/// What else is known about the code under test.
class JudgeOptions {
 public:
  /// The code rounds intermediate results to `dtype`, which may be narrower than the output's type.
  /// This applies only where `Expected::variances` is empty.
  JudgeOptions with_intermediate_type(DType dtype) const;
  /// Intermediate results reach this magnitude, even if they cancel and leave a small output.
  /// This applies only where `Expected::variances` is empty.
  JudgeOptions with_least_magnitude(double magnitude) const;
  /// Each rank's result from code that is known to be correct. An element that equals the trusted
  /// element passes. An output that may not round must have the trusted bits, and then needs no
  /// `Expected::values`.
  JudgeOptions with_trusted_results(std::vector<Array> results) const;

 private:
  friend JudgedOutput;

  DType intermediate_type_ = DType::float32;
  double least_magnitude_ = 0;
  std::vector<Array> trusted_results_;
};

/// Judges one output, given one entry for each rank. A rank that has no such output passes empty
/// tensors. The verdict is `identical` for a correct output that may not round, and the returned
/// name is empty. Throws InputError if the arguments disagree about ranks, shapes or types.
OutputAssessment judge(std::span<const Array> claimed, std::span<const Expected> expected,
                       const OutputLayout& layout = {}, const JudgeOptions& options = {});

}  // namespace twinrank::validate
