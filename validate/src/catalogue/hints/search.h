#pragma once

// Searches for the smallest change to a problem that explains outputs which were judged wrong.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "catalogue/hints/alternatives.h"
#include "twinrank/core/backend.h"

namespace twinrank::validate::hints {

/// Outputs that were judged wrong, and the means to test an explanation of them.
struct WrongOutputs {
  const Algorithm& algorithm;
  const Backend& backend;
  /// The declared problem, with its parameters' defaults.
  Problem declared;
  const std::vector<Arrays>& stored;
  /// Whether an output of the forward pass is wrong, so that the search needs no backward pass.
  bool forward_is_wrong = false;
  /// Judges the stored outputs as results of another problem. This runs the float64 reference.
  std::function<bool(const Problem& problem)> are_within_rounding_of;
};

struct Explanation {
  Problem problem;
  /// If false, `problem` only comes far closer to the stored outputs than the declared one does.
  bool is_within_rounding = false;
  /// The outputs that the two misfits cover.
  std::vector<std::string> compared;
  /// A misfit is the relative L2 distance between twinrank's outputs and the stored ones.
  double misfit = 0;
  double declared_misfit = 0;
};

struct Hint {
  std::string text;
  /// Whether the judge accepted the stored outputs with the change that `text` names.
  bool is_confirmed = false;
};

/// Tries single changes first, and then adds changes to the best of those. The number of runs is
/// bounded, and is smaller for large inputs.
std::optional<Explanation> find_explanation(const WrongOutputs& outputs,
                                            std::span<const Proposer> proposers);

}  // namespace twinrank::validate::hints
