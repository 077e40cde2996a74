// What the host derives from a mask: its simplest form, its parts, and its number of pairs.

#include "twinrank/core/internal/attention_mask.h"

#include <algorithm>
#include <boost/container/static_vector.hpp>

namespace twinrank::internal {
namespace {

/// The positions of `tokens`, as at most two runs of consecutive positions.
boost::container::static_vector<TokenRange, 2> runs_of(TokenRange tokens, const Positions& shard) {
  const std::int64_t cut = shard.gap == 0 ? tokens.end : tokens.clamp(shard.second_chunk);
  boost::container::static_vector<TokenRange, 2> runs;
  for (const TokenRange run : {TokenRange{tokens.first, cut}, TokenRange{cut, tokens.end}}) {
    if (!run.empty()) runs.push_back({shard.of(run.first), shard.of(run.end - 1) + 1});
  }
  return runs;
}

/// From the first token's position to just past the last token's.
TokenRange extent_of(TokenRange tokens, const Positions& shard) {
  return {shard.of(tokens.first), shard.of(tokens.end - 1) + 1};
}

/// Grows `tokens` until it includes the tokens at `positions`.
void extend_to(TokenRange& tokens, TokenRange positions, const Positions& shard) {
  if (positions.empty()) return;
  const TokenRange added{shard.token_from(positions.first),
                         shard.token_from(positions.end - 1) + 1};
  tokens = tokens.empty()
               ? added
               : TokenRange{std::min(tokens.first, added.first), std::max(tokens.end, added.end)};
}

/// Narrows `queries` and `keys` to the first and last token that are in a visible pair. What each
/// position sees includes the position itself, so what a run of positions sees has no holes.
void drop_idle_tokens(Mask& mask) {
  TokenRange queries;
  TokenRange keys;
  for (const TokenRange q : runs_of(mask.queries, mask.query_positions)) {
    for (const TokenRange k : runs_of(mask.keys, mask.key_positions)) {
      extend_to(queries, q.within({mask.seeing(k.first).first, mask.seeing(k.end - 1).end}),
                mask.query_positions);
      extend_to(keys, k.within({mask.seen_from(q.first).first, mask.seen_from(q.end - 1).end}),
                mask.key_positions);
    }
  }
  mask.queries = queries;
  mask.keys = keys;
}

void drop_idle_rules(Mask& mask) {
  const TokenRange q = extent_of(mask.queries, mask.query_positions);
  const TokenRange k = extent_of(mask.keys, mask.key_positions);
  const std::int64_t furthest_back = q.end - 1 - k.first;
  const std::int64_t furthest_ahead = k.end - 1 - q.first;
  if (std::max(furthest_back, mask.causal ? 0 : furthest_ahead) < mask.sliding_window) {
    mask.sliding_window = 0;
  }
  if (furthest_ahead <= 0) mask.causal = false;
  const std::int64_t before = mask.documents.count_up_to(std::min(q.first, k.first));
  const std::int64_t inside = mask.documents.count_up_to(std::max(q.end, k.end) - 1) - before;
  mask.documents =
      inside > 0 ? DocumentStarts{mask.documents.positions + before, inside} : DocumentStarts{};
}

/// Whether numbering the positions like the tokens would give the same pairs. Causality alone
/// depends only on the order of the positions.
bool ignores_positions(const Mask& mask) {
  if (mask.sliding_window > 0 || mask.documents.count > 0) return false;
  return !mask.causal || mask.query_positions == mask.key_positions;
}

/// For a mask that numbers its tokens by position: the pairs with key <= query + offset.
double pairs_up_to_diagonal(const Mask& part, std::int64_t offset) {
  const auto keys = static_cast<double>(part.keys.size());
  // Each query counts one key more than the query before, until the count reaches all the keys.
  // This is the sum of the counts below `count`: a triangle, and then a rectangle.
  const auto sum_below = [&](std::int64_t count) {
    const double rows = std::max(static_cast<double>(count), 0.0);
    const double in_triangle = std::min(rows, keys);
    return (in_triangle * (in_triangle - 1) / 2) + ((rows - in_triangle) * keys);
  };
  const std::int64_t first_count = std::clamp(part.queries.first + offset + 1 - part.keys.first,
                                              -part.queries.size(), part.keys.size());
  return sum_below(first_count + part.queries.size()) - sum_below(first_count);
}

}  // namespace

Mask Mask::trimmed() const {
  Mask mask = *this;
  drop_idle_tokens(mask);
  if (mask.queries.empty() || mask.keys.empty()) return {};
  drop_idle_rules(mask);
  if (ignores_positions(mask)) mask.query_positions = mask.key_positions = {};
  return mask;
}

std::vector<Mask> Mask::parts() const {
  std::vector<Mask> parts;
  for (const TokenRange q : runs_of(queries, query_positions)) {
    for (std::int64_t position = q.first; position < q.end;) {
      const TokenRange document = documents.document_at(position);
      for (const TokenRange k : runs_of(keys, key_positions)) {
        const Mask part = Mask{.queries = q.within(document),
                               .keys = k.within(document),
                               .causal = causal,
                               .sliding_window = sliding_window}
                              .trimmed();
        if (!part.queries.empty()) parts.push_back(part);
      }
      position = document.end;
    }
  }
  return parts;
}

double Mask::pairs() const {
  double pairs = 0;
  for (const Mask& part : parts()) {
    pairs += pairs_up_to_diagonal(part, part.look_ahead()) -
             pairs_up_to_diagonal(part, -part.look_back() - 1);
  }
  return pairs;
}

}  // namespace twinrank::internal
