// Replaces the synthetic routing of an MoE estimate with token counts logged from a real run.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "entries.h"
#include "moe_counts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/logged_routing.h"

namespace twinrank {
namespace {

using internal::refuse;

/// Scales one rank's logged counts so that they add up to tokens x top_k. A token cannot choose an
/// expert twice, so no count exceeds `tokens`. Counts that already fit are unchanged.
void apportion(std::span<const std::int64_t> logged, std::int64_t tokens, std::int64_t top_k,
               std::span<std::int64_t> counts) {
  std::vector<std::size_t> order(logged.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t expert) { return logged[expert]; });
  double logged_left = std::accumulate(logged.begin(), logged.end(), 0.0);
  std::int64_t unassigned = tokens * top_k;
  // The busiest experts go first, so that what their cap cuts off is shared among the rest.
  for (const std::size_t expert : order) {
    if (logged[expert] == 0) break;
    const auto popularity = static_cast<double>(logged[expert]);
    const std::int64_t proportional =
        std::llround(static_cast<double>(unassigned) * popularity / logged_left);
    counts[expert] = std::min({proportional, tokens, unassigned});
    unassigned -= counts[expert];
    logged_left -= popularity;
  }
  // Anything left over goes to the experts that still have room.
  for (const std::size_t expert : order) {
    const std::int64_t more = std::min(unassigned, tokens - counts[expert]);
    counts[expert] += more;
    unassigned -= more;
  }
}

/// Checks one rank's logged tokens per expert. Each token chooses `top_k` different experts, so at
/// least that many counts must be above 0.
void check_logged_row(std::span<const std::int64_t> row, std::int64_t rank, std::int64_t top_k) {
  if (std::ranges::any_of(row, [](std::int64_t count) { return count < 0; })) {
    refuse("the log has a negative count for rank {}; use 0 or more", rank);
  }
  const auto chosen = std::ranges::count_if(row, [](std::int64_t count) { return count > 0; });
  if (chosen < top_k) {
    refuse(
        "in the log, rank {} chooses {} in all, and top_k is {}; log more tokens, or lower "
        "top_k",
        rank, internal::counted(chosen, "expert"), top_k);
  }
}

}  // namespace

void route_as_logged(Workload& workload, const Array& counts) {
  internal::route_as_logged(workload, counts, /*logged_ranks=*/{});
}

void internal::route_as_logged(Workload& workload, const Array& counts,
                               std::span<const std::int64_t> logged_ranks) {
  if (!workload.parameters.contains("num_experts")) {
    refuse("a routing log applies only to the moe algorithm; leave the log out");
  }
  if (counts.shape().axes() != 2 || counts.shape()[0] == 0 || !is_integer(counts.dtype())) {
    refuse("the logged counts are {}; give integers, with one row per rank", counts.type());
  }
  const std::int64_t experts = workload.parameters.integer("num_experts");
  const std::int64_t top_k = workload.parameters.integer("top_k");
  const std::int64_t ranks = entries::group_size(workload.parameters, workload.world_size);
  const std::int64_t logged_experts = counts.shape()[1];
  if (logged_experts > experts) {
    refuse("the log has expert {}, and num_experts is {}; set num_experts to the model's",
           logged_experts - 1, experts);
  }
  if (counts.shape()[0] > ranks) {
    refuse("the log has {} ranks, and a group has {}; log one group, or leave the ranks out",
           counts.shape()[0], ranks);
  }
  const std::int64_t tokens = workload.input_types(0).at("hidden_states").shape[0];
  const std::vector<std::int64_t> logged = counts.integers();
  Array scaled = entries::count_table(
      counts.shape()[0], experts, [&](std::int64_t rank, std::span<std::int64_t> out) {
        const auto row = std::span(logged).subspan(rank * logged_experts, logged_experts);
        check_logged_row(row, logged_ranks.empty() ? rank : logged_ranks[rank], top_k);
        std::ranges::fill(out, 0);
        apportion(row, tokens, top_k, out.first(logged_experts));
      });
  entries::supply_counts(workload, tokens, [table = std::move(scaled)] { return table; });
}

}  // namespace twinrank
