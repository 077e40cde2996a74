// The reference's mask: a query sees the keys of its own document that lie within its window, and
// if the mask is causal, none after itself.

#include "catalogue/references/attention_mask.h"

#include <algorithm>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

std::vector<std::int64_t> document_boundaries(RankTensors inputs) {
  const Shape& q = inputs.front().at("q").shape();
  const std::int64_t tokens = q[1] * std::ssize(inputs);
  if (!inputs.front().contains("cu_seqlens")) return {0, tokens};

  std::vector<std::int64_t> boundaries = inputs.front().at("cu_seqlens").integers();
  require(q[0] == 1, "packed documents need a batch of 1");
  require(!boundaries.empty() && boundaries.front() == 0 && boundaries.back() == tokens &&
              std::ranges::is_sorted(boundaries),
          "cu_seqlens does not rise from 0 to the length of the sequence");
  for (const Arrays& rank : inputs) {
    require(rank.at("cu_seqlens").integers() == boundaries, "cu_seqlens differs within a group");
  }
  boundaries.erase(std::ranges::unique(boundaries).begin(), boundaries.end());
  return boundaries;
}

}  // namespace

ReferenceMask ReferenceMask::of(const Parameters& parameters, RankTensors inputs) {
  return {.causal = parameters.flag("causal"),
          .window = parameters.integer("sliding_window"),
          .boundaries = document_boundaries(inputs)};
}

SeenKeys ReferenceMask::keys_seen_by(std::int64_t query) const {
  const auto document_end = std::ranges::upper_bound(boundaries, query);
  std::int64_t keys_before = query - *std::prev(document_end);
  std::int64_t keys_after = causal ? 0 : *document_end - query - 1;
  if (window > 0) {
    keys_before = std::min(keys_before, window - 1);
    keys_after = std::min(keys_after, window - 1);
  }
  return {query - keys_before, query + keys_after + 1};
}

std::int64_t ReferenceMask::most_keys_seen() const {
  std::int64_t most = 0;
  for (std::int64_t query = 0; query < tokens(); ++query) {
    most = std::max(most, keys_seen_by(query).count());
  }
  return most;
}

}  // namespace twinrank::validate::references
