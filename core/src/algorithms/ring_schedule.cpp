// Decides which steps a ring takes. A window or a short document keeps a query's keys within a few
// chunks of its own, and so within a few ranks. The ring then leaves out the steps in between, and
// the steps that remain keep their order, so the bits are those of the whole ring.

#include "ring_schedule.h"

#include <algorithm>

#include "attention_spec.h"
#include "engine/call.h"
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
  spec.mask = mask_in(step);
  // The first step always runs, since it creates the accumulators.
  if (step > 0 && spec.mask.queries.empty()) return std::nullopt;
  return spec;
}

internal::Mask RingSchedule::mask_in(int step) const {
  const int index = ring_.index();
  internal::Mask mask = whole_sequence_.mask;
  mask.queries = mask.keys = {0, shard_tokens_};
  mask.query_positions = positions_on(index);
  mask.key_positions = positions_on((index + ring_.size() - distances_[step]) % ring_.size());
  return mask.trimmed();
}

void RingSchedule::for_each_step(const std::function<void(int step)>& body) const {
  for (int first = 0; first < steps();) {
    const int end = end_of_alike_steps(first);
    internal::Call::run_rounds(ring_, end - first, [&](int round) { body(first + round); });
    first = end;
  }
}

int RingSchedule::end_of_alike_steps(int first) const {
  if (first == 0) return 1;
  const internal::Mask& whole = whole_sequence_.mask;
  const bool has_reach = whole.sliding_window > 0 || whole.documents.count > 0;
  const internal::Mask mask = has_reach ? mask_in(first) : internal::Mask{};
  // Under causality alone, a rank sees the same part of all earlier ranks' blocks, and the same
  // part of all later ranks' blocks. That saves working out the mask of every step.
  const int index = whole.causal ? ring_.index() : 0;
  const auto has_same_mask = [&](int step) {
    return has_reach ? mask_in(step) == mask
                     : (distances_[step] > index) == (distances_[first] > index);
  };
  int end = first + 1;
  while (end < steps() - 1 && places_after(end) == places_after(first) && has_same_mask(end)) ++end;
  return end;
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
