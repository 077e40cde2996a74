#pragma once

// Property-based testing of an algorithm: a sweep generates many small problems with awkward
// shapes, and judges the algorithm's outputs against a float64 reference. This is what `twinrank
// check` runs. See docs/your-own-algorithm.md.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/data/fixture.h"
#include "twinrank/validate/judge.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// The seeded source of a generator's decisions. Each choice has a name, and lists its simplest
/// value first, because the sweep shrinks a failing problem by trying earlier values.
class Choices {
 public:
  /// `decided` fixes some choices, by their index in their list of values. The seed picks the rest.
  Choices(int world_size, std::uint64_t seed, Named<std::int64_t> decided = {});

  int world_size() const { return world_size_; }

  /// Chooses an integer from 0 to `count` - 1.
  std::int64_t below(std::string_view name, std::int64_t count);
  bool flag(std::string_view name) { return below(name, 2) == 1; }
  template <typename T>
  T pick(std::string_view name, std::initializer_list<T> values) {
    return values.begin()[below(name, std::ssize(values))];
  }
  /// `pick` for sizes, which converts plain integer literals to int64.
  std::int64_t size(std::string_view name, std::initializer_list<std::int64_t> sizes) {
    return pick(name, sizes);
  }
  /// Chooses a floating type. Half of the choices are float32, in which the smallest bugs show.
  DType float_type();

  /// Random floats with mean 0 and standard deviation `spread`, or random integers from 0 to
  /// `spread` inclusive. These values are not choices, so shrinking does not simplify them.
  Array values(std::string_view name, int rank, const TensorType& type, double spread = 1) const;

  /// The choices made so far, in the form that the constructor's `decided` takes.
  const Named<std::int64_t>& made() const { return made_; }

 private:
  int world_size_;
  std::uint64_t seed_;
  Named<std::int64_t> decided_;
  Named<std::int64_t> made_;
};

/// An algorithm under test, with its generator of problems and its reference.
struct Subject {
  Algorithm algorithm;
  /// The generator, which makes one random problem from `choices`.
  std::function<Problem(Choices& choices)> draw;
  Reference reference;
  /// For outputs whose reference gives no variances: the magnitude that intermediate results are
  /// assumed to reach, however small the output is. Set it to about the magnitude of the inputs.
  double least_magnitude = 1;
};

/// Gives the layout of the named output. The problem's parameters include their defaults.
using OutputLayouts = std::function<OutputLayout(const Problem& problem, std::string_view output)>;

/// Both throw InputError for a name that is not in the catalogue.
Subject catalogue_subject(std::string_view name);
OutputLayouts catalogue_layouts(std::string_view name);

struct SweepOptions {
  std::uint64_t seed = 0;
  /// How many problems to generate for each world size.
  int cases_per_world = 30;
  std::vector<int> world_sizes = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 64};
  Arithmetic arithmetic = Arithmetic::portable;
};

struct SweepFailure {
  /// What is wrong and where, with any patterns that the judge found.
  std::string reason;
  /// The smallest failing problem found, with the algorithm's outputs and the reference's.
  data::Fixture fixture;
};

struct SweepResult {
  int passed = 0;
  /// Problems that the algorithm refused with an InputError. A refusal is not a failure.
  int refused = 0;
  /// Refused problems that the reference accepted.
  int refused_with_an_answer = 0;
  /// Problems that gave a wrong output or a Fault (a bug in the algorithm, such as a deadlock), or
  /// that only the reference refused.
  int wrong = 0;
  /// The first wrong problem, after shrinking.
  std::optional<SweepFailure> failure;

  bool ok() const { return wrong == 0 && passed > 0; }
};

/// Generates problems, runs the algorithm on `backend`, and judges each output.
SweepResult sweep(const Subject& subject, const Backend& backend, const SweepOptions& options = {});

/// Like `sweep`, with the same verdicts. The layouts let a failure's reason name more patterns,
/// such as errors at shard boundaries.
SweepResult sweep_with_layouts(const Subject& subject, const OutputLayouts& layouts,
                               const Backend& backend, const SweepOptions& options = {});

}  // namespace twinrank::validate
