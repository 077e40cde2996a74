#pragma once

// Attention's work grows with the square of the sequence, so a long sequence is judged on a sample
// of its rows. Every rank and head has the same rows in the sample.

#include <string>
#include <vector>

#include "catalogue/record.h"
#include "judge/layout.h"

namespace twinrank::validate {

/// Whether the problem is attention on a sequence that is long enough to sample. For attention,
/// this throws InputError if the algorithm refuses the inputs.
bool is_long(const AlgorithmRecord& record, const Problem& problem);

/// The types of a long problem's outputs on each rank.
std::vector<TensorTypes> output_types_without_running(const AlgorithmRecord& record,
                                                      const Problem& problem);

/// Both ends of each half of a shard, which covers the zigzag layout too, rows where an output is
/// not finite, and rows drawn with a fixed seed.
RowSample sample_rows(const AlgorithmRecord& record, const Problem& problem,
                      const std::vector<Arrays>& outputs);

/// The sampled rows of each rank's tensor. The problem's parameters must include their defaults.
std::vector<Array> sampled_rows(const std::vector<Array>& tensors, const AlgorithmRecord& record,
                                const std::string& name, const Problem& problem,
                                const RowSample& sample);

/// The report's remark that only a sample was judged.
std::string sample_text(const RowSample& sample);

}  // namespace twinrank::validate
