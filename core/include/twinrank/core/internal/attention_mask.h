#pragma once

// The one definition of which keys a query sees. The CPU kernels, the CUDA kernels, the ring's
// schedule and the cost model all ask a Mask, which compiles for host and device.
//
// A *token* is an index into the tensors of one attention call. A *position* is an index into the
// whole sequence, which may be sharded over many ranks. Every rule (causality, a sliding window,
// packed documents) gives a query one interval of positions, and positions rise with tokens. So a
// query sees one range of keys, and neither end of that range falls from one query to the next.

#include <cstdint>
#include <vector>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::internal {

/// Further than any two positions are apart, and small enough that adding a position cannot
/// overflow.
constexpr std::int64_t kUnlimitedTokens = std::int64_t{1} << 60;

/// The tokens, or the positions, [first, end).
struct TokenRange {
  TWINRANK_HOST_DEVICE std::int64_t size() const { return end - first; }
  TWINRANK_HOST_DEVICE bool empty() const { return end <= first; }
  TWINRANK_HOST_DEVICE bool has(std::int64_t token) const { return token >= first && token < end; }
  /// The intersection. If that is empty, the result lies at the nearer edge of `limits`.
  TWINRANK_HOST_DEVICE TokenRange within(TokenRange limits) const {
    return {limits.clamp(first), limits.clamp(end)};
  }
  TWINRANK_HOST_DEVICE std::int64_t clamp(std::int64_t token) const {
    if (token < first) return first;
    return token < end ? token : end;
  }
  bool operator==(const TokenRange&) const = default;

  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// Where a shard's tokens lie in the sequence. A shard is one chunk of the sequence, or two chunks
/// in the zigzag layout.
struct Positions {
  TWINRANK_HOST_DEVICE std::int64_t of(std::int64_t token) const {
    return first + token + (token >= second_chunk ? gap : 0);
  }
  /// The first token at or after `position`. The result may lie outside the shard.
  TWINRANK_HOST_DEVICE std::int64_t token_from(std::int64_t position) const {
    const std::int64_t offset = position - first;
    return offset - TokenRange{0, gap}.clamp(offset - second_chunk);
  }
  bool operator==(const Positions&) const = default;

  /// The position of token 0.
  std::int64_t first = 0;
  /// The token at which the second chunk starts, and the number of positions between the chunks.
  std::int64_t second_chunk = 0;
  std::int64_t gap = 0;
};

/// The ascending positions at which a new document starts, as in cu_seqlens. The memory belongs to
/// the caller, and is the GPU's when a CUDA kernel uses the mask.
struct DocumentStarts {
  /// The positions of the document that holds `position`. If `positions` is null, `next` is 0.
  TWINRANK_HOST_DEVICE TokenRange document_at(std::int64_t position) const {
    const std::int64_t next = count_up_to(position);
    return {next == 0 ? -kUnlimitedTokens : positions[next - 1],  // NOLINT(*NullDereference)
            next == count ? kUnlimitedTokens : positions[next]};
  }
  /// std::upper_bound, which device code cannot call.
  TWINRANK_HOST_DEVICE std::int64_t count_up_to(std::int64_t position) const {
    std::int64_t low = 0;
    for (std::int64_t high = count; low < high;) {
      const std::int64_t middle = (low + high) >> 1;
      if (positions[middle] <= position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
  /// Compares the addresses, and not the positions at them.
  bool operator==(const DocumentStarts&) const = default;

  const std::int64_t* positions = nullptr;
  std::int64_t count = 0;
};

struct Mask {
  /// The keys that `query`, which must be one of `queries`, sees.
  TWINRANK_HOST_DEVICE TokenRange keys_of(std::int64_t query) const {
    return tokens_in(seen_from(query_positions.of(query)), key_positions, keys);
  }
  /// The queries that see `key`, which must be one of `keys`.
  TWINRANK_HOST_DEVICE TokenRange queries_of(std::int64_t key) const {
    return tokens_in(seeing(key_positions.of(key)), query_positions, queries);
  }

  /// From the start of the first query's keys to the end of the last query's. A kernel skips every
  /// key outside this range. `tile` may reach outside `queries`.
  TWINRANK_HOST_DEVICE TokenRange keys_of(TokenRange tile) const {
    tile = tile.within(queries);
    if (tile.empty()) return {};
    return {keys_of(tile.first).first, keys_of(tile.end - 1).end};
  }
  /// The same for a tile of keys.
  TWINRANK_HOST_DEVICE TokenRange queries_of(TokenRange tile) const {
    tile = tile.within(keys);
    if (tile.empty()) return {};
    return {queries_of(tile.first).first, queries_of(tile.end - 1).end};
  }

  /// The positions that a query at `position` sees, and those from which a key there is seen.
  TWINRANK_HOST_DEVICE TokenRange seen_from(std::int64_t position) const {
    return around(position, look_back(), look_ahead());
  }
  TWINRANK_HOST_DEVICE TokenRange seeing(std::int64_t position) const {
    return around(position, look_ahead(), look_back());
  }
  /// How far before and after its own position a query may see.
  TWINRANK_HOST_DEVICE std::int64_t look_back() const {
    return sliding_window > 0 ? sliding_window - 1 : kUnlimitedTokens;
  }
  TWINRANK_HOST_DEVICE std::int64_t look_ahead() const { return causal ? 0 : look_back(); }

  /// Whether any rule can hide a pair of `queries` and `keys`.
  TWINRANK_HOST_DEVICE bool has_rules() const {
    return causal || sliding_window > 0 || documents.count > 0;
  }

  // The functions below are for the host only.

  /// The simplest mask with the same pairs. Its `queries` run from the first query that sees a key
  /// to the last, and likewise its `keys`; both are empty if there is no pair. Rules and document
  /// boundaries that then hide nothing are dropped. Kernels receive only trimmed masks.
  Mask trimmed() const;
  /// Cuts the mask at every edge of a document or a chunk. Each part is trimmed, is not empty, has
  /// no documents, and numbers its tokens by position.
  std::vector<Mask> parts() const;
  /// The number of visible query-key pairs. It is a double because it can exceed 2^63.
  double pairs() const;
  bool operator==(const Mask&) const = default;

  /// The tokens that take part. Any other token sees nothing, and nothing sees it.
  TokenRange queries;
  TokenRange keys;
  Positions query_positions;
  Positions key_positions;
  /// A query sees no key at a later position.
  bool causal = false;
  /// Unless this is 0, a query sees only keys that are fewer than this many positions away. It must
  /// not exceed kUnlimitedTokens.
  std::int64_t sliding_window = 0;
  /// A query sees only the keys of its own document.
  DocumentStarts documents;

 private:
  TWINRANK_HOST_DEVICE TokenRange around(std::int64_t position, std::int64_t before,
                                         std::int64_t after) const {
    return TokenRange{position - before, position + after + 1}.within(
        documents.document_at(position));
  }
  TWINRANK_HOST_DEVICE static TokenRange tokens_in(TokenRange positions, const Positions& shard,
                                                   TokenRange tokens) {
    return TokenRange{shard.token_from(positions.first), shard.token_from(positions.end)}.within(
        tokens);
  }
};

}  // namespace twinrank::internal
