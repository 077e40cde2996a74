#pragma once

// An attention mask, evaluated pair by pair from its definition. It reads the fields of
// internal::Mask but calls none of its range arithmetic, so that it can check that arithmetic.

#include <algorithm>
#include <cstdint>
#include <span>

#include "twinrank/core/internal/attention_mask.h"

namespace twinrank::twin {

class PairMask {
 public:
  /// The mask's ranges may reach past the tensors, which hold `queries` and `keys` tokens.
  PairMask(const internal::Mask& mask, std::int64_t queries, std::int64_t keys) : mask_(mask) {
    for (std::int64_t i = 0; i < queries; ++i) {
      for (std::int64_t j = 0; j < keys; ++j) {
        if (!sees(i, j)) continue;
        include(active_queries_, i);
        include(active_keys_, j);
        ++pairs_;
      }
    }
  }

  bool sees(std::int64_t query, std::int64_t key) const {
    return mask_.queries.has(query) && mask_.keys.has(key) && !is_too_early(query, key) &&
           !is_too_late(query, key);
  }

  /// Whether tensor cores compute the aligned square of 16 queries and 16 keys that holds this
  /// pair. Tokens outside the active ranges are in no square.
  bool is_in_computed_square(std::int64_t query, std::int64_t key) const {
    if (!active_queries_.has(query) || !active_keys_.has(key)) return false;
    const internal::TokenRange queries = side_of_square(query).within(active_queries_);
    const internal::TokenRange keys = side_of_square(key).within(active_keys_);
    return !is_too_early(queries.first, keys.end - 1) && !is_too_late(queries.end - 1, keys.first);
  }

  /// From the first token that is in a visible pair to the last.
  internal::TokenRange active_queries() const { return active_queries_; }
  internal::TokenRange active_keys() const { return active_keys_; }
  std::int64_t pairs() const { return pairs_; }

 private:
  static void include(internal::TokenRange& range, std::int64_t token) {
    if (range.empty()) range = {token, token};
    range = {std::min(range.first, token), std::max(range.end, token + 1)};
  }

  static internal::TokenRange side_of_square(std::int64_t token) {
    return {token / 16 * 16, (token / 16 * 16) + 16};
  }

  static std::int64_t position(const internal::Positions& shard, std::int64_t token) {
    return shard.first + token + (token < shard.second_chunk ? 0 : shard.gap);
  }

  /// Whether a window or a document's start comes between two positions, `earlier` and `later`.
  bool are_separated(std::int64_t earlier, std::int64_t later) const {
    if (mask_.sliding_window > 0 && later - earlier >= mask_.sliding_window) return true;
    return std::ranges::any_of(
        std::span(mask_.documents.positions, mask_.documents.count),
        [&](std::int64_t start) { return earlier < start && start <= later; });
  }

  bool is_too_early(std::int64_t query, std::int64_t key) const {
    return are_separated(position(mask_.key_positions, key),
                         position(mask_.query_positions, query));
  }

  bool is_too_late(std::int64_t query, std::int64_t key) const {
    const std::int64_t query_position = position(mask_.query_positions, query);
    const std::int64_t key_position = position(mask_.key_positions, key);
    return (mask_.causal && key_position > query_position) ||
           are_separated(query_position, key_position);
  }

  internal::Mask mask_;
  internal::TokenRange active_queries_;
  internal::TokenRange active_keys_;
  std::int64_t pairs_ = 0;
};

}  // namespace twinrank::twin
