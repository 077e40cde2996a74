// The token counts that an MoE's estimate reads. The all-to-all dispatcher needs only each expert's
// count. `deepep` also needs the number of tokens that want each rank and each node, which depends
// on how often a token's choices fall together. A *destination* is a rank or a node, and so a run
// of consecutive experts.

#include "moe_counts.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "moe_parameters.h"
#include "moe_sample.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/routing_steps.h"

namespace twinrank::entries {
namespace {

using CountSpan = std::span<const std::int64_t>;

/// How many of `tokens` tokens choose any of the experts whose `counts` are given, if choices are
/// as independent as a fixed top_k lets them be. A token that has missed some experts spends its
/// choices on the rest, which raises the next expert's chance. With equal counts this is the
/// hypergeometric distribution.
double tokens_wanting(CountSpan counts, std::int64_t tokens, std::int64_t top_k) {
  auto choices_left = static_cast<double>(tokens * top_k);
  double misses_all = 1;
  for (const std::int64_t count : counts) {
    if (count == 0) continue;
    misses_all *= std::max(0.0, 1 - (static_cast<double>(count * top_k) / choices_left));
    choices_left -= static_cast<double>(count);
  }
  return static_cast<double>(tokens) * (1 - misses_all);
}

/// Ranks or nodes, as the destinations of a rank's tokens.
class Tier {
 public:
  Tier(std::int64_t destinations, std::int64_t experts, std::int64_t top_k)
      : destinations_{destinations, experts / destinations},
        top_k_(top_k),
        corrections_(destinations, 1),
        most_per_token_(top_k) {}

  /// Learns by how much a group limit makes each destination differ from `tokens_wanting`.
  void follow(const RoutedSample& sample) {
    // The last entry counts the choices that take their token nowhere new.
    std::vector<std::int64_t> sampled(destinations_.count + 1);
    most_per_token_ = 0;
    for (std::int64_t token = 0; token < sample.tokens; ++token) {
      const std::int64_t earlier_repeats = sampled.back();
      for (std::int64_t choice = 0; choice < top_k_; ++choice) {
        ++sampled[destinations_.of_choice(&sample.chosen[token * top_k_], choice)];
      }
      most_per_token_ = std::max(most_per_token_, top_k_ - (sampled.back() - earlier_repeats));
    }
    for (std::int64_t i = 0; i < destinations_.count; ++i) {
      const double independent = tokens_wanting(held_by(i, sample.counts), sample.tokens, top_k_);
      if (independent > 0) corrections_[i] = static_cast<double>(sampled[i]) / independent;
    }
  }

  /// `parts` has the counts of the tier below, which bound this tier's: a destination is wanted at
  /// least as often as any of its parts, and at most as often as all of them together.
  void count(std::int64_t tokens, CountSpan experts, CountSpan parts,
             std::span<std::int64_t> out) const {
    std::vector<double> expected(out.size());
    for (std::int64_t i = 0; i < destinations_.count; ++i) {
      expected[i] = std::min(static_cast<double>(tokens),
                             tokens_wanting(held_by(i, experts), tokens, top_k_) * corrections_[i]);
    }
    // The corrections are averages over all ranks, and must not take one rank past the limit.
    const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
    const auto limit = static_cast<double>(tokens * most_per_token_);
    const double scale = total > limit ? limit / total : 1;
    for (std::int64_t i = 0; i < destinations_.count; ++i) {
      const CountSpan own = held_by(i, parts);
      const std::int64_t most = std::min(tokens, std::reduce(own.begin(), own.end()));
      out[i] =
          std::clamp<std::int64_t>(std::llround(expected[i] * scale), std::ranges::max(own), most);
    }
  }

 private:
  /// A destination's share of a list of experts or of ranks.
  CountSpan held_by(std::int64_t destination, CountSpan all) const {
    const std::int64_t each = std::ssize(all) / destinations_.count;
    return all.subspan(destination * each, each);
  }

  internal::Destinations destinations_;
  std::int64_t top_k_;
  std::vector<double> corrections_;
  /// The most destinations that one token can want.
  std::int64_t most_per_token_;
};

/// Extends each row of `expert_counts` with the tokens that want each rank, and then each node.
Array dispatch_counts(const MoeConfig& config, std::int64_t tokens, const Array& expert_counts) {
  const std::int64_t ranks = expert_counts.shape()[0];
  const std::int64_t experts = expert_counts.shape()[1];
  const std::int64_t nodes =
      ranks / internal::deepep_node_size(static_cast<int>(ranks), config.ranks_per_node());
  const CountSpan counts(reinterpret_cast<const std::int64_t*>(expert_counts.bytes().data()),
                         ranks * experts);
  Tier of_ranks(ranks, experts, config.top_k());
  Tier of_nodes(nodes, experts, config.top_k());
  if (config.topk_group() < config.n_group()) {
    std::vector<std::int64_t> popularity(experts);
    for (std::int64_t i = 0; i < std::ssize(counts); ++i) popularity[i % experts] += counts[i];
    const RoutedSample sample = sample_routing(config, popularity);
    of_ranks.follow(sample);
    of_nodes.follow(sample);
  }
  const std::int64_t columns = experts + ranks + nodes;
  return Array::build({DType::int64, {ranks, columns}}, [&](std::span<std::byte> bytes) {
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const std::span row(reinterpret_cast<std::int64_t*>(bytes.data()) + (rank * columns),
                          columns);
      const CountSpan own = counts.subspan(rank * experts, experts);
      std::ranges::copy(own, row.begin());
      of_ranks.count(tokens, own, own, row.subspan(experts, ranks));
      of_nodes.count(tokens, own, row.subspan(experts, ranks), row.last(nodes));
    }
  });
}

/// The tables can be large, so each is built on first use, and then shared by all ranks, threads
/// and copies of the workload.
struct LazyCounts {
  std::mutex mutex;
  std::optional<Array> experts;
  std::optional<Array> dispatch;
};

}  // namespace

void supply_counts(Workload& workload, std::int64_t tokens, std::function<Array()> expert_counts) {
  workload.host_read = [tables = std::make_shared<LazyCounts>(), tokens,
                        config = moe_config(resolve(moe_parameters(), workload.parameters)),
                        expert_counts = std::move(expert_counts)](std::string_view name, int) {
    const std::scoped_lock lock(tables->mutex);
    std::optional<Array>& experts = tables->experts;
    if (!experts) experts = expert_counts();
    if (name != "dispatch_counts") return *experts;
    std::optional<Array>& dispatch = tables->dispatch;
    if (!dispatch) dispatch = dispatch_counts(config, tokens, *experts);
    return *dispatch;
  };
}

}  // namespace twinrank::entries
