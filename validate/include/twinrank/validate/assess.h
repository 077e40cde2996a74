#pragma once

// Says whether outputs that any code computed are right, and if not, where and why.
// See docs/validation.md.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/data/fixture.h"
#include "twinrank/validate/rounding.h"

namespace twinrank::validate {

/// From best to worst.
enum class Verdict : std::uint8_t { identical, within_rounding, wrong };

struct Location {
  int rank = 0;
  std::vector<std::int64_t> index;

  bool operator==(const Location&) const = default;
};

struct Mismatch {
  Location location;
  /// As text, which holds every integer and NaN. The expected one is not rounded to the type.
  std::string value;
  std::string expected;
  /// Steps of the output's type between them, unless one is not finite.
  std::optional<std::uint64_t> ulps;
};

/// A pattern among an output's errors.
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
  /// A clause for people, which says all that the rest does.
  std::string text;
  /// The first place that shows it.
  std::optional<Location> location;
  /// Misplaced or repeated: where the values at `location` belong.
  std::optional<Location> belongs_at;
  /// Scaled: by what, and those of "group", "dp" and "world" whose size that is, or its inverse.
  std::optional<double> factor;
  std::vector<std::string> groups;
  /// Low precision: the places of rounding that would explain it, if they were declared too.
  std::vector<std::string> rounding;
};

/// An output's error by rank and position, in at most 64 by 64 cells.
struct ErrorMap {
  struct Cell {
    std::int64_t elements = 0;
    std::int64_t wrong_elements = 0;
    /// As `OutputAssessment::error_ratio`.
    double error_ratio = 0;
  };

  /// The axis along which positions count tokens. Without one they count elements.
  std::optional<int> axis;
  /// Where each row and column starts, and where the last ones end.
  std::vector<std::int64_t> rank_edges;
  std::vector<std::int64_t> position_edges;
  std::vector<std::vector<Cell>> cells;
};

struct OutputAssessment {
  std::string name;
  Verdict verdict = Verdict::identical;
  /// False where only twinrank's own bits pass.
  bool may_round = false;
  std::int64_t elements = 0;

  // The rest is for an output that is not identical. Errors leave out what is not finite.

  /// The root mean square of the errors, each over what the declared rounding gives it on average.
  double error_ratio = 0;
  /// The errors' norm over the expected values'.
  double relative_error = 0;
  /// NaNs where a number is right, which a non-finite input excuses.
  std::int64_t excused_nans = 0;
  ErrorMap map;

  std::vector<int> wrong_ranks;
  std::int64_t wrong_elements = 0;
  std::optional<Mismatch> first;
  std::optional<Mismatch> worst;
  std::vector<Finding> findings;
};

/// A token for which rounding may decide between experts. Any of those choices is right.
struct NearTie {
  int rank = 0;
  std::int64_t token = 0;
  std::vector<std::int64_t> experts;
  /// Whether its output shows another choice than float64's.
  bool went_another_way = false;
};

struct Assessment {
  Verdict verdict = Verdict::identical;
  /// Absent where bits were compared.
  std::optional<Rounding> rounding;
  /// In which twinrank recomputed the outputs.
  Arithmetic arithmetic = Arithmetic::portable;
  std::vector<OutputAssessment> outputs;
  /// The outputs that the fixture leaves out.
  std::vector<std::string> skipped;
  std::vector<NearTie> near_ties;
  /// For other code's wrong outputs: the problem that it was taken to solve, and any that fits
  /// better.
  std::vector<std::string> hints;
};

struct AssessOptions {
  /// With neither of these two, bits are compared if the fixture names an arithmetic, and otherwise
  /// the rounding is `Rounding::production()`.
  bool bitwise = false;
  std::optional<Rounding> rounding;
  /// In which to recompute, where that is not the fixture's.
  std::optional<Arithmetic> arithmetic;
};

/// Recomputes the outputs of an algorithm in the catalogue from the fixture's inputs alone, and
/// judges the stored ones. Throws InputError if there are none, and as `check_outputs` does.
Assessment assess(const data::Fixture& fixture, const Backend& backend,
                  const AssessOptions& options = {});

/// Throws InputError for inputs that the algorithm refuses, and for a stored output that is
/// unknown, missing on some rank, or of the wrong shape. It runs the algorithm to know.
void check_outputs(const data::Fixture& fixture, const Backend& backend);

/// "within rounding"
std::string_view to_string(Verdict verdict);
/// "shard boundaries"
std::string_view to_string(Finding::Kind kind);
/// "rank 1 [0, 3]"
std::string to_string(const Location& location);

}  // namespace twinrank::validate
