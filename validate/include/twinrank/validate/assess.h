#pragma once

// Checks outputs that any code computed for an algorithm in the catalogue (the built-in
// algorithms), and reports where and why they are wrong. The inputs and outputs come as a fixture,
// which is the stored record of one run. This is what `twinrank validate` runs. See
// docs/validation.md.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/data/fixture.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::validate {

/// Ordered from best to worst, so the verdict on several outputs is the maximum.
enum class Verdict : std::uint8_t { identical, within_rounding, wrong };

/// An element of an output: the rank, and the index in that rank's tensor.
struct Location {
  int rank = 0;
  std::vector<std::int64_t> index;

  bool operator==(const Location&) const = default;
};

/// One wrong element.
struct Mismatch {
  Location location;
  /// Both values are text, which can hold any 64-bit integer and NaN. The expected value is not
  /// rounded to the output's type.
  std::string value;
  std::string expected;
  /// The distance in units in the last place of the output's type, if both values are finite.
  std::optional<std::uint64_t> ulps;
};

/// A pattern in an output's errors, which hints at their cause.
struct Finding {
  enum class Kind : std::uint8_t {
    non_finite,
    missing,
    scaled,
    misplaced,
    repeated,
    shard_boundaries,
    low_precision
  };

  Kind kind;
  /// The finding in words. The other fields give the same facts for programs.
  std::string text;
  /// The first element that shows the pattern.
  std::optional<Location> location;
  /// For `misplaced` and `repeated`: where the values at `location` belong.
  std::optional<Location> belongs_at;
  /// For `scaled`: the factor, and the groups whose size equals the factor or its inverse. "group"
  /// is the ranks of one data-parallel replica, "dp" is the data-parallel group, and "world" is all
  /// ranks.
  std::optional<double> factor;
  std::vector<std::string> groups;
  /// For `low_precision`: the names of the undeclared rounding places (see rounding.h) that would
  /// explain the errors.
  std::vector<std::string> rounding;
};

/// A heat map of an output's error, with at most 64 by 64 cells. Each row covers a range of ranks,
/// and each column covers a range of positions within a rank's tensor.
struct ErrorMap {
  struct Cell {
    std::int64_t elements = 0;
    std::int64_t wrong_elements = 0;
    /// `OutputAssessment::error_ratio`, over this cell's elements.
    double error_ratio = 0;
  };

  /// The axis that counts tokens, in which case a position is a token index. If absent, a position
  /// is a flat element index.
  std::optional<int> axis;
  /// The start of each row or column, followed by the end of the last row or column.
  std::vector<std::int64_t> rank_edges;
  std::vector<std::int64_t> position_edges;
  std::vector<std::vector<Cell>> cells;
};

/// The judge's result for one output, over all ranks.
struct OutputAssessment {
  std::string name;
  Verdict verdict = Verdict::identical;
  /// False if the output had to match exactly.
  bool may_round = false;
  std::int64_t elements = 0;

  // The remaining fields describe an output that is not identical. The two measures of error leave
  // out non-finite elements.

  /// The root mean square of the errors, each divided by the standard deviation that rounding gives
  /// that element. Code that rounds in all the declared places scores about 1.
  double error_ratio = 0;
  /// The L2 norm of the errors, divided by the L2 norm of the expected values.
  double relative_error = 0;
  /// How many NaNs were accepted in place of a finite value, because a non-finite input can spread
  /// to those elements.
  std::int64_t excused_nans = 0;
  ErrorMap map;

  std::vector<int> wrong_ranks;
  std::int64_t wrong_elements = 0;
  std::optional<Mismatch> first;
  std::optional<Mismatch> worst;
  std::vector<Finding> findings;
};

/// A token whose router logits are so close that rounding can change the top-k. Any choice among
/// the listed experts is accepted.
struct NearTie {
  int rank = 0;
  std::int64_t token = 0;
  std::vector<std::int64_t> experts;
  /// Whether the token's output shows a different choice from the float64 reference's.
  bool went_another_way = false;
};

/// The result for a whole fixture.
struct Assessment {
  Verdict verdict = Verdict::identical;
  /// The rounding that was allowed. Absent if the comparison was bitwise.
  std::optional<Rounding> rounding;
  /// The arithmetic (the order and rounding of sums) in which twinrank recomputed the outputs.
  Arithmetic arithmetic = Arithmetic::portable;
  std::vector<OutputAssessment> outputs;
  /// The algorithm's outputs that the fixture does not hold.
  std::vector<std::string> skipped;
  std::vector<NearTie> near_ties;
  /// For wrong outputs from other code: the parameters that twinrank assumed, and any change to
  /// the parameters or inputs that explains the outputs. Also any remark on how they were judged.
  std::vector<std::string> hints;
};

struct AssessOptions {
  /// Set at most one of `bitwise` and `rounding`. By default a fixture that names an arithmetic is
  /// compared bitwise, and any other fixture is allowed `Rounding::production()`.
  bool bitwise = false;
  std::optional<Rounding> rounding;
  /// The arithmetic in which to recompute the outputs. The default is the fixture's.
  std::optional<Arithmetic> arithmetic;
};

/// Recomputes the outputs from the fixture's inputs, and judges the fixture's stored outputs. An
/// output with twinrank's own bits is `identical`, and is not compared with the float64 reference.
/// If rounding is allowed, attention on over 16,384 tokens is judged on a sample of its rows, and
/// is not recomputed. `Assessment::hints` then says so. Throws InputError if the fixture has no
/// outputs, and in the cases that `check_outputs` lists.
Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options = {});

/// What the code under test does that the algorithm's parameters do not say, and how much to judge.
class AssessScope {
 public:
  /// The loss is the mean of the ranks' losses, and the inputs hold the gradients of each rank's
  /// own loss. A weight's gradient that adds up a whole group's tokens, as an expert's does, must
  /// then be divided by the group's size. `assess` refuses an algorithm that has no such gradient.
  AssessScope with_mean_loss(bool is_mean = true) const;
  /// Judges every row of a long sequence's attention, however long that takes.
  AssessScope with_every_row(bool every_row = true) const;

  bool has_mean_loss() const { return has_mean_loss_; }
  bool has_every_row() const { return has_every_row_; }

 private:
  bool has_mean_loss_ = false;
  bool has_every_row_ = false;
};

Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options, const AssessScope& scope);

/// Throws InputError for inputs that the algorithm refuses, and for a stored output that is
/// unknown, missing on some rank, or of the wrong shape. Runs the algorithm to learn the shapes.
void check_outputs(const data::Fixture& fixture, const Backend& backend);

/// For example, "within rounding".
std::string_view to_string(Verdict verdict);
/// For example, "shard boundaries".
std::string_view to_string(Finding::Kind kind);
/// For example, "rank 1 [0, 3]".
std::string to_string(const Location& location);

}  // namespace twinrank::validate
