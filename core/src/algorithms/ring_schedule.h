#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "twinrank/core/algorithms/ring_attention.h"
#include "twinrank/core/internal/attention_ops.h"

namespace twinrank {

/// One rank's view of a ring: which blocks of keys come to it, and what it sees of each. The block
/// at *distance* d has moved d places round the ring, and so belongs to rank index - d.
class RingSchedule {
 public:
  /// `q` and `k` are this rank's shards.
  RingSchedule(const Group& ring, RingLayout layout, const AttentionConfig& config, const Tensor& q,
               const Tensor& k);

  /// The ring has one step for each distance at which any rank may see its block.
  int steps() const { return static_cast<int>(distances_.size()); }
  /// How many places a block moves after this step. The last step's move returns it to its owner.
  int places_after(int step) const;
  /// This rank's attention in this step, or nullopt if the rank sees none of the block.
  std::optional<internal::AttentionSpec> attention_in(int step) const;

 private:
  internal::Positions positions_on(int index) const;
  /// How many chunks lie between a query and the furthest key that it may see, counting the key's.
  std::int64_t reach_in_chunks() const;

  const Group& ring_;
  bool is_zigzag_;
  std::int64_t shard_tokens_;
  std::int64_t chunk_tokens_;
  internal::AttentionSpec whole_sequence_;
  std::vector<int> distances_;
};

}  // namespace twinrank
