#pragma once

#include <cstdint>
#include <functional>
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
  /// Calls `body` with each step in turn. What `body` queues may depend on its step only through
  /// `places_after`, `attention_in`, and whether the step is the first or the last. A trace then
  /// stores consecutive steps that are alike as one loop.
  void for_each_step(const std::function<void(int step)>& body) const;

 private:
  /// The trimmed mask of a step. The whole sequence's mask must have rules.
  internal::Mask mask_in(int step) const;
  /// The first step after `first` that is not like it.
  int end_of_alike_steps(int first) const;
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
