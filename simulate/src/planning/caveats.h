#pragma once

// What a training plan says of itself, in sentences: its assumptions, its error, and its warnings.

#include <string>
#include <vector>

#include "planning/choice.h"
#include "planning/step/priced_model.h"

namespace twinrank::simulate {

std::vector<std::string> assumptions_of(const TrainingWork& work);
std::string accuracy_of(const TrainingWork& work);
/// What the model's file has that the plan leaves out.
std::vector<std::string> model_warnings(const TrainingJob& job);
/// What the user pinned that the framework does not have.
std::vector<std::string> framework_warnings(const Candidate& best, const Framework& framework);
/// What the chosen candidate's time rests on that nobody measured. `cluster` is its offer's.
std::vector<std::string> hardware_warnings(const WeighedCandidate& best, const Cluster& cluster);

/// "MoE runs"
const char* runs_text(RunKind kind);

}  // namespace twinrank::simulate
