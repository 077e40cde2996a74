#pragma once

// A loss that is the mean of the ranks' losses. Each rank differentiates its own loss, and a later
// all-reduce averages the replicated weights' gradients. A gradient that already adds up a whole
// group's tokens gets no such all-reduce, so the code itself must divide it by the group's size.

#include <vector>

#include "catalogue/record.h"

namespace twinrank::validate {

/// Throws InputError if a mean loss would change none of the algorithm's outputs.
void require_group_gradients(const AlgorithmRecord& record);

/// Divides those outputs. The problem's parameters must include their defaults.
void divide_by_group_size(std::vector<Arrays>& outputs, const AlgorithmRecord& record,
                          const Problem& problem);
void divide_by_group_size(Answer& answer, const AlgorithmRecord& record, const Problem& problem);

/// Whether every wrong output is such a gradient, and too small by the group's size.
bool fits_a_mean_loss(const Assessment& assessment, const AlgorithmRecord& record);

inline constexpr const char* kMeanLossHint =
    "a loss that is a mean over ranks divides these gradients by the group's size; if yours is, "
    "pass `--mean-loss`, or `mean_loss=True` in Python";

}  // namespace twinrank::validate
