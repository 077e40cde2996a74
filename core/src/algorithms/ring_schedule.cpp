// Decides which steps a ring takes. A window or a short document keeps a query's keys within a few
// chunks of its own, and so within a few ranks. The ring then leaves out the steps in between, and
// the steps that remain keep their order, so the bits are those of the whole ring.

#include "ring_schedule.h"

#include <algorithm>

#include "attention_spec.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank {

RingSchedule::RingSchedule(const Group& ring, RingLayout layout, const AttentionConfig& config,
                           const Tensor& q, const Tensor& k)
    : ring_(ring),
      is_zigzag_(layout == RingLayout::zigzag && ring.size() > 1),
      shard_tokens_(std::max(q.dim(1), k.dim(1))),
      chunk_tokens_(is_zigzag_ ? shard_tokens_ / 2 : shard_tokens_),
      whole_sequence_(whole_sequence_spec(config, q, ring.size() * shard_tokens_)) {
  if (is_zigzag_ && whole_sequence_.mask.has_rules() && shard_tokens_ % 2 != 0) {
    internal::refuse(
        "a zigzag shard holds two equal pieces, not {} tokens; pad the shard to {} tokens",
        shard_tokens_, shard_tokens_ + 1);
  }
  const int ranks = ring.size();
  const auto reach = static_cast<int>(std::min<std::int64_t>(reach_in_chunks(), ranks - 1));
  for (int distance = 0; distance <= reach; ++distance) distances_.push_back(distance);
  // The last distances bring the blocks of the next ranks. Those blocks hold later tokens, except
  // in the zigzag layout, whose second chunks run backwards through the ranks.
  if (config.causal() && !is_zigzag_) return;
  for (int distance = std::max(ranks - reach, reach + 1); distance < ranks; ++distance) {
    distances_.push_back(distance);
  }
}

int RingSchedule::places_after(int step) const {
  return (step + 1 < steps() ? distances_[step + 1] : ring_.size()) - distances_[step];
}

std::optional<internal::AttentionSpec> RingSchedule::attention_in(int step) const {
  internal::AttentionSpec spec = whole_sequence_;
  // Ranks that never ask for their index share one program in an estimate.
  if (!spec.mask.has_rules()) return spec;
  const int index = ring_.index();
  spec.mask.queries = spec.mask.keys = {0, shard_tokens_};
  spec.mask.query_positions = positions_on(index);
  spec.mask.key_positions = positions_on((index + ring_.size() - distances_[step]) % ring_.size());
  spec.mask = spec.mask.trimmed();
  // The first step always runs, since it creates the accumulators.
  if (step > 0 && spec.mask.queries.empty()) return std::nullopt;
  return spec;
}

internal::Positions RingSchedule::positions_on(int index) const {
  if (!is_zigzag_) return {.first = index * chunk_tokens_};
  // Rank i holds chunks i and 2n-1-i, between which lie both chunks of each later rank.
  return {.first = index * chunk_tokens_,
          .second_chunk = chunk_tokens_,
          .gap = (ring_.size() - 1 - index) * shard_tokens_};
}

std::int64_t RingSchedule::reach_in_chunks() const {
  if (chunk_tokens_ == 0) return ring_.size();
  const std::int64_t by_window =
      internal::divide_up(whole_sequence_.mask.look_back(), chunk_tokens_);
  if (!whole_sequence_.cu_seqlens) return by_window;
  const std::vector<std::int64_t>& totals = *whole_sequence_.cu_seqlens;
  std::int64_t by_documents = 0;
  for (std::size_t i = 1; i < totals.size(); ++i) {
    by_documents =
        std::max(by_documents, ((totals[i] - 1) / chunk_tokens_) - (totals[i - 1] / chunk_tokens_));
  }
  return std::min(by_window, by_documents);
}

}  // namespace twinrank
