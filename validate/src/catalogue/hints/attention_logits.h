#pragma once

// Fits the soft cap, the scale and the sinks that the code under test used, to rows of its `out`.
// Each function takes the other features as they are declared. It gives nothing unless its result
// fits clearly better than what is declared, and than leaving the feature out.

#include <optional>
#include <span>
#include <vector>

#include "catalogue/hints/attention_rows.h"

namespace twinrank::validate::hints {

/// These two give the value with the fewest digits that fits.
std::optional<double> fit_softcap(const AttentionRows& rows, std::span<const QueryRow> sample);
std::optional<double> fit_softmax_scale(const AttentionRows& rows,
                                        std::span<const QueryRow> sample);

/// One sink for each head.
std::optional<std::vector<float>> fit_sinks(AttentionRows& rows);

}  // namespace twinrank::validate::hints
