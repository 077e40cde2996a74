#pragma once

// Tries an algorithm against its reference on many small, awkward problems.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/data/fixture.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// Where a problem's sizes come from. Each choice has a name, and lists its simplest value first:
/// a failure is shrunk by drawing it again with earlier values.
class Choices {
 public:
  /// `decided` holds the places, in their lists, of the choices that are not left to the seed.
  Choices(int world_size, std::uint64_t seed, Named<std::int64_t> decided = {});

  int world_size() const { return world_size_; }

  /// From 0 to `count` - 1.
  std::int64_t below(std::string_view name, std::int64_t count);
  bool flag(std::string_view name) { return below(name, 2) == 1; }
  template <typename T>
  T pick(std::string_view name, std::initializer_list<T> values) {
    return values.begin()[below(name, std::ssize(values))];
  }
  std::int64_t size(std::string_view name, std::initializer_list<std::int64_t> sizes) {
    return pick(name, sizes);
  }
  /// Float32 half the time, since it shows the smallest errors.
  DType float_type();

  /// Floating values of mean 0, or integers from 0 to `spread`. They are no choices.
  Array values(std::string_view name, int rank, const TensorType& type, double spread = 1) const;

  const Named<std::int64_t>& made() const { return made_; }

 private:
  int world_size_;
  std::uint64_t seed_;
  Named<std::int64_t> decided_;
  Named<std::int64_t> made_;
};

struct Subject {
  Algorithm algorithm;
  std::function<Problem(Choices& choices)> draw;
  Reference reference;
  /// An error is judged against an output's largest magnitude, or this if it is more. It should
  /// be about the size of the values that are drawn.
  double least_magnitude = 1;
};

/// Throws InputError for a name that is not in the catalogue.
Subject catalogue_subject(std::string_view name);

struct SweepOptions {
  std::uint64_t seed = 0;
  int cases_per_world = 30;
  std::vector<int> world_sizes = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 64};
  Arithmetic arithmetic = Arithmetic::portable;
};

struct SweepFailure {
  /// What is wrong, and where.
  std::string reason;
  /// The smallest problem found that fails, with the outputs that it gave and the exact ones.
  data::Fixture fixture;
};

struct SweepResult {
  int passed = 0;
  /// Refused with an InputError, which is no failure.
  int refused = 0;
  /// Those of the refused that the reference could answer.
  int refused_with_an_answer = 0;
  /// A wrong output, a fault, or an accepted problem that has no answer.
  int wrong = 0;
  /// The first of the wrong ones, shrunk.
  std::optional<SweepFailure> failure;

  bool ok() const { return wrong == 0 && passed > 0; }
};

SweepResult sweep(const Subject& subject, const Backend& backend, const SweepOptions& options = {});

}  // namespace twinrank::validate
