#pragma once

// Infers the mask that the code under test used, from rows of its `out`. Each function takes the
// other features as they are declared.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "catalogue/hints/attention_rows.h"

namespace twinrank::validate::hints {

/// The window that fits the sample, if it fits clearly better than the declared window and than
/// none.
std::optional<std::int64_t> infer_window(const AttentionRows& rows,
                                         std::span<const QueryRow> sample);

/// The cu_seqlens that fit, or nothing if some document fits badly wherever it starts.
std::optional<std::vector<std::int64_t>> infer_documents(AttentionRows& rows);

}  // namespace twinrank::validate::hints
