#pragma once

// Wrong outputs often come from code that solves a slightly different problem from the declared
// one: the code lacks a declared feature, or has one that nobody declared. An "alternative" is such
// a problem. An algorithm's record proposes alternatives, and search.h tests and combines them.

#include <functional>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::validate::hints {

/// What is known when alternatives are proposed.
struct Evidence {
  /// The problem to change, with its parameters' defaults. Earlier changes may be in it already.
  const Problem& problem;
  /// twinrank's outputs for `problem`. Gradients are absent if the forward pass is already wrong.
  const std::vector<Arrays>& computed;
  /// The outputs of the code under test, which may be only some of the algorithm's.
  const std::vector<Arrays>& stored;
};

/// Proposes alternatives that each differ from `evidence.problem` in one feature, the likeliest
/// first. Each costs a run of the algorithm, so a value should be derived from the evidence where
/// it can be. An alternative that changes nothing, or that the algorithm refuses, does no harm.
using Proposer = std::function<std::vector<Problem>(const Evidence& evidence)>;

/// Proposes the other value of a flag.
Proposer toggles(std::string flag);
/// Proposes each of these values of a parameter.
Proposer chooses(std::string parameter, std::vector<ParameterValue> values);
/// Proposes all of `settings` together, such as those that turn a feature off.
Proposer sets(Parameters settings);
/// Proposes leaving out all of these optional inputs together.
Proposer omits(std::vector<std::string> inputs);

Problem with_settings(Problem problem, const Parameters& settings);

}  // namespace twinrank::validate::hints
