#pragma once

// The all-to-all of TorchRec's KeyedJaggedTensor. Each key (sparse feature) of a batch is sent to
// the rank that owns the key, as recommendation models do before an embedding lookup. As in
// TorchRec, a key's "stride" is its number of examples.

#include <cstdint>
#include <vector>

#include "twinrank/core/rank.h"

namespace twinrank {

/// A jagged batch, stored key by key, and within each key example by example.
struct JaggedBatch {
  /// Integers: how many values each example has.
  Tensor lengths;
  Tensor values;
  /// Optional: a weight for each value.
  Tensor weights;
};

struct JaggedLayout {
  /// How many consecutive keys each rank of the group owns.
  std::vector<std::int64_t> key_splits;
  /// Sets the order of the senders in the result. They are cut into `stagger` blocks of consecutive
  /// ranks and interleaved: with 4 ranks, a stagger of 2 gives the order 0, 2, 1, 3.
  std::int64_t stagger = 1;
  /// The number of examples of every key. With `variable_stride`, `stride_per_key` is used instead.
  std::int64_t batch_size = 0;
  bool variable_stride = false;
  std::vector<std::int64_t> stride_per_key;
};

struct JaggedResult {
  /// The keys that this rank owns. Within each key, the senders' examples are in staggered order.
  JaggedBatch batch;
  /// Each sender's batch size, by group index.
  std::vector<std::int64_t> stride_per_rank;
  /// [keys, senders in staggered order], row-major.
  std::vector<std::int64_t> stride_per_key_per_rank;
};

/// Runs one all-to-all of sizes, and then one each for the lengths, the values and the weights.
///
/// The function calls `read` twice, so `Workload::host_read` must supply these arrays:
/// - "values_per_key", int64 [all keys]: how many values this rank has for each key.
/// - "metadata", int64 [senders x (1 + own keys), 2]. Each sender's first row is its batch size and
///   its flags (1 for a variable stride, plus 2 for weights). A row for each key follows, with the
///   key's stride and its number of values.
JaggedResult jagged_all_to_all(const Rank& rank, const Group& group, const JaggedBatch& batch,
                               const JaggedLayout& layout);

}  // namespace twinrank
