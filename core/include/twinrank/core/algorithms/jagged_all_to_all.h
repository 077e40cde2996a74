#pragma once

// Sends each key of a keyed jagged batch to the rank that owns it, as recommendation models do
// before an embedding lookup.

#include <cstdint>
#include <vector>

#include "twinrank/core/rank.h"

namespace twinrank {

/// Key after key, each with a stride of examples, each with a length of values.
struct JaggedBatch {
  /// Integers, one an example.
  Tensor lengths;
  Tensor values;
  /// One a value, and optional.
  Tensor weights;
};

struct JaggedLayout {
  /// How many consecutive keys each member owns.
  std::vector<std::int64_t> key_splits;
  /// Cuts the senders into this many runs, and takes one from each run in turn.
  std::int64_t stagger = 1;
  /// The stride of every key, unless `stride_per_key` is used.
  std::int64_t batch_size = 0;
  bool variable_stride = false;
  std::vector<std::int64_t> stride_per_key;
};

struct JaggedResult {
  /// This rank's keys, and within each key the senders, in staggered order.
  JaggedBatch batch;
  /// Each sender's batch size, by group index.
  std::vector<std::int64_t> stride_per_rank;
  /// [keys, senders in staggered order], row-major.
  std::vector<std::int64_t> stride_per_key_per_rank;
};

/// It reads two arrays to the host. "values_per_key" is int64 [all keys]. "metadata" is int64
/// [senders x (1 + own keys), 2]: from each sender its batch size and its form (1 for a variable
/// stride, plus 2 for weights), and then each key's stride and number of values.
JaggedResult jagged_all_to_all(const Rank& rank, const Group& group, const JaggedBatch& batch,
                               const JaggedLayout& layout);

}  // namespace twinrank
