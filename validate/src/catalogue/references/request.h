#pragma once

// What the float64 reference of a built-in algorithm receives.

#include <optional>
#include <span>
#include <vector>

#include "catalogue/references/error_model.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/reference.h"

namespace twinrank::validate::references {

/// Tensors by name, with one entry for each rank.
using RankTensors = std::span<const Arrays>;

/// The arguments of a reference, for the whole world or for one data-parallel replica.
struct Request {
  /// The error model for tensors that have the type of the named input.
  Precision precision_of(const char* input) const {
    return {rounding, inputs.front().at(input).dtype()};
  }

  /// The parameters, with their defaults filled in.
  Parameters parameters;
  RankTensors inputs;
  /// Where the code under test rounds. This decides the variances, and not the values.
  Rounding rounding = Rounding::production();
  /// The outputs under test, if known. In an MoE, they show which experts the code chose for a
  /// token whose router logits nearly tie. In a sum over ranks, they show whether any order of
  /// summation can explain them.
  RankTensors claimed;
  /// If not null, the reference appends each near tie here.
  std::vector<NearTie>* near_ties = nullptr;
  /// The world rank of `inputs[0]`.
  int first_rank = 0;
  /// For attention: if set, the outputs hold only these rising rows of each rank's tokens.
  std::optional<std::span<const std::int64_t>> rows;
};

}  // namespace twinrank::validate::references
