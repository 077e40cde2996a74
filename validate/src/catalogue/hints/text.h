#pragma once

// The hints that follow a wrong verdict: which problem twinrank solved, and which other problem the
// code under test seems to have solved.

#include <string>

#include "catalogue/hints/search.h"
#include "catalogue/record.h"

namespace twinrank::validate::hints {

/// States the parameters and conventions that twinrank used.
std::string assumptions_text(const Problem& declared, const AlgorithmRecord& record);

/// Says that the values reported for this output are sums of the ranks' shares.
std::string shares_text(const std::string& output);

/// Says how `problem` differs from `declared`, as in "with causal=1 and without the input bias".
std::string changes_text(const Problem& problem, const Problem& declared);

/// Names the changes to the parameters and inputs that explain the stored outputs, and the remedy.
std::string explanation_text(const Explanation& explanation, const Problem& declared);

/// `find_explanation`, put into words.
std::optional<Hint> explain_by_search(const WrongOutputs& outputs,
                                      std::span<const Proposer> proposers);

}  // namespace twinrank::validate::hints
