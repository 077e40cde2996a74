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

#include "entries.h"
#include "moe_parameters.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/random.h"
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

/// The choices of a sample of tokens under group limits. The logits are drawn as `generate`'s are
/// distributed, around the logarithm of each expert's popularity.
class LimitedSample {
 public:
  LimitedSample(const MoeConfig& config, CountSpan popularity)
      : config_(config), logits_(popularity.size()), counts_(popularity.size()) {
    // With 256 experts, a node's count has a sampling error of under 1%.
    constexpr std::int64_t kLogits = std::int64_t{1} << 22;
    constexpr std::int64_t kMostTokens = 16'384;
    tokens_ = std::clamp<std::int64_t>(kLogits / std::ssize(popularity), 1, kMostTokens);
    const std::vector<float> bias = centered_logarithms(popularity);
    internal::Random random(/*seed=*/0);
    for (std::int64_t token = 0; token < tokens_; ++token) {
      std::ranges::transform(bias, logits_.begin(),
                             [&](float mean) { return mean + (kLogitDeviation * random.bell()); });
      choose();
    }
  }

  /// For each destination: the sampled tokens that want it, over what `tokens_wanting` expects.
  std::vector<double> corrections(std::int64_t experts_each) const {
    const internal::Destinations destinations{std::ssize(counts_) / experts_each, experts_each};
    std::vector<double> ratios(destinations.count + 1);
    for (std::int64_t i = 0; i < std::ssize(chosen_); ++i) {
      const std::int64_t choice = i % config_.top_k();
      ++ratios[destinations.of_choice(&chosen_[i - choice], choice)];
    }
    // The last entry counted the choices that take their token nowhere new.
    ratios.pop_back();
    for (std::int64_t i = 0; i < destinations.count; ++i) {
      const double expected = tokens_wanting(
          std::span(counts_).subspan(i * experts_each, experts_each), tokens_, config_.top_k());
      ratios[i] = expected > 0 ? ratios[i] / expected : 1;
    }
    return ratios;
  }

 private:
  /// Unlike a softmax, a sigmoid depends on the logits' level, so the mean popularity gets 0.
  static std::vector<float> centered_logarithms(CountSpan popularity) {
    constexpr double kLeastRatio = 1e-6;
    const double total = std::max(1.0, std::accumulate(popularity.begin(), popularity.end(), 0.0));
    std::vector<float> logarithms;
    for (const std::int64_t count : popularity) {
      const double ratio =
          static_cast<double>(count) * static_cast<double>(popularity.size()) / total;
      logarithms.push_back(portable::log(static_cast<float>(std::max(ratio, kLeastRatio))));
    }
    return logarithms;
  }

  /// Moves the `count` indices with the largest keys to the front, and drops the others.
  static void keep_best(std::vector<std::int32_t>& indices, std::int64_t count,
                        const std::vector<float>& keys) {
    std::ranges::partial_sort(indices, indices.begin() + count, {},
                              [&](std::int32_t i) { return std::pair(-keys[i], i); });
    indices.resize(count);
  }

  /// A softmax's denominator is the same for all groups, so it is left out.
  float score(std::int32_t expert) const {
    const bool is_sigmoid = config_.scoring_func() == ScoringFunc::sigmoid;
    return is_sigmoid ? portable::sigmoid(logits_[expert]) : portable::exp(logits_[expert]);
  }

  void choose() {
    const auto size = static_cast<std::int32_t>(std::ssize(logits_) / config_.n_group());
    std::vector<std::int32_t> groups(config_.n_group());
    std::iota(groups.begin(), groups.end(), 0);
    std::vector<float> group_scores(groups.size());
    std::vector<std::int32_t> experts;
    for (const std::int32_t group : groups) {
      experts.resize(size);
      std::iota(experts.begin(), experts.end(), group * size);
      keep_best(experts, std::min(size, 2), logits_);
      for (const std::int32_t expert : experts) group_scores[group] += score(expert);
    }
    keep_best(groups, config_.topk_group(), group_scores);
    experts.clear();
    for (const std::int32_t group : groups) {
      for (std::int32_t i = 0; i < size; ++i) experts.push_back((group * size) + i);
    }
    keep_best(experts, config_.top_k(), logits_);
    for (const std::int32_t expert : experts) ++counts_[expert];
    chosen_.insert(chosen_.end(), experts.begin(), experts.end());
  }

  MoeConfig config_;
  std::int64_t tokens_ = 0;
  /// The current token's logits.
  std::vector<float> logits_;
  /// [tokens, top_k], and how often each expert occurs in it.
  std::vector<std::int32_t> chosen_;
  std::vector<std::int64_t> counts_;
};

/// Ranks or nodes, as destinations of one rank's tokens.
struct Tier {
  /// `parts` has the counts of the tier below, which bound this tier's: a destination is wanted at
  /// least as often as any of its parts, and at most as often as all of them together.
  void count(CountSpan experts, CountSpan parts, std::span<std::int64_t> out) const {
    const std::size_t experts_each = experts.size() / out.size();
    const std::size_t parts_each = parts.size() / out.size();
    for (std::size_t i = 0; i < out.size(); ++i) {
      const double expected =
          tokens_wanting(experts.subspan(i * experts_each, experts_each), tokens, top_k) *
          (corrections.empty() ? 1 : corrections[i]);
      const CountSpan own = parts.subspan(i * parts_each, parts_each);
      const std::int64_t most = std::min(tokens, std::reduce(own.begin(), own.end()));
      out[i] = std::clamp<std::int64_t>(std::llround(expected), std::ranges::max(own), most);
    }
  }

  std::int64_t tokens = 0;
  std::int64_t top_k = 0;
  /// Empty without group limits.
  std::vector<double> corrections;
};

/// Extends each row of `expert_counts` with the tokens that want each rank, and then each node.
Array dispatch_counts(const MoeConfig& config, std::int64_t tokens, const Array& expert_counts) {
  const std::int64_t ranks = expert_counts.shape()[0];
  const std::int64_t experts = expert_counts.shape()[1];
  const std::int64_t nodes =
      ranks / internal::deepep_node_size(static_cast<int>(ranks), config.ranks_per_node());
  const CountSpan counts(reinterpret_cast<const std::int64_t*>(expert_counts.bytes().data()),
                         ranks * experts);
  Tier of_ranks{tokens, config.top_k()};
  Tier of_nodes{tokens, config.top_k()};
  if (config.topk_group() < config.n_group()) {
    std::vector<std::int64_t> popularity(experts);
    for (std::int64_t i = 0; i < std::ssize(counts); ++i) popularity[i % experts] += counts[i];
    const LimitedSample sample(config, popularity);
    of_ranks.corrections = sample.corrections(experts / ranks);
    of_nodes.corrections = sample.corrections(experts / nodes);
  }
  const std::int64_t columns = experts + ranks + nodes;
  return Array::build({DType::int64, {ranks, columns}}, [&](std::span<std::byte> bytes) {
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const std::span row(reinterpret_cast<std::int64_t*>(bytes.data()) + (rank * columns),
                          columns);
      const CountSpan own = counts.subspan(rank * experts, experts);
      std::ranges::copy(own, row.begin());
      of_ranks.count(own, own, row.subspan(experts, ranks));
      of_nodes.count(own, row.subspan(experts, ranks), row.last(nodes));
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
