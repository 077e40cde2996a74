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
#include "moe_sample.h"
#include "trace/repeating_rows.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/memory_limit.h"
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

/// The counts of the rank with this index in its group.
CountSpan counts_of_rank(const Array& table, std::int64_t rank) {
  const std::int64_t columns = table.shape()[1];
  return CountSpan(reinterpret_cast<const std::int64_t*>(table.bytes().data()),
                   table.shape().elements())
      .subspan(rank % table.shape()[0] * columns, columns);
}

/// Extends each row of `expert_counts` with the tokens that want each rank, and then each node.
Array dispatch_counts(const MoeConfig& config, int ranks, std::int64_t tokens,
                      const Array& expert_counts) {
  const std::int64_t rows = expert_counts.shape()[0];
  const std::int64_t experts = expert_counts.shape()[1];
  const std::int64_t nodes = ranks / internal::deepep_node_size(ranks, config.ranks_per_node());
  Tier of_ranks(ranks, experts, config.top_k());
  Tier of_nodes(nodes, experts, config.top_k());
  if (config.topk_group() < config.n_group()) {
    std::vector<std::int64_t> popularity(experts);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t senders = internal::divide_up(ranks - row, rows);
      const CountSpan counts = counts_of_rank(expert_counts, row);
      for (std::int64_t e = 0; e < experts; ++e) popularity[e] += senders * counts[e];
    }
    const RoutedSample sample = sample_routing(config, popularity);
    of_ranks.follow(sample);
    of_nodes.follow(sample);
  }
  return count_table(rows, experts + ranks + nodes,
                     [&](std::int64_t row, std::span<std::int64_t> out) {
                       const CountSpan own = counts_of_rank(expert_counts, row);
                       std::ranges::copy(own, out.begin());
                       of_ranks.count(tokens, own, own, out.subspan(experts, ranks));
                       of_nodes.count(tokens, own, out.subspan(experts, ranks), out.last(nodes));
                     });
}

/// The tables can be large, so each is built on first use, and then shared by all ranks, threads
/// and copies of the workload.
class LazyCounts {
 public:
  LazyCounts(const Workload& workload, std::int64_t tokens, std::function<Array()> expert_counts)
      : config_(moe_config(resolve(moe_parameters(), workload.parameters))),
        ranks_(group_size(workload.parameters, workload.world_size)),
        experts_(workload.parameters.integer("num_experts")),
        tokens_(tokens),
        expert_counts_(std::move(expert_counts)) {}

  Array first_rows(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    return table_called(name).first_rows;
  }

  Array whole_table(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    Table& table = table_called(name);
    if (!table.whole) {
      table.whole = count_table(
          ranks_, table.first_rows.shape()[1], [&](std::int64_t rank, std::span<std::int64_t> out) {
            std::ranges::copy(counts_of_rank(table.first_rows, rank), out.begin());
          });
    }
    return *table.whole;
  }

 private:
  struct Table {
    Array first_rows;
    std::optional<Array> whole;
  };

  /// Builds the table's first rows if they are missing.
  Table& table_called(std::string_view name) {
    // Every rank of a group is recorded, and each goes through every expert's count.
    constexpr std::int64_t kMostRanksTimesExperts = std::int64_t{1} << 29;
    if (experts_ > kMostRanksTimesExperts / ranks_) {
      internal::refuse(
          "a group of {} ranks has {} experts, and an estimate's limit on their product is 2^29; "
          "use fewer experts, or smaller groups with a larger dp",
          ranks_, experts_);
    }
    if (!by_expert_) by_expert_ = Table{expert_counts_()};
    if (name != "dispatch_counts") return *by_expert_;
    if (!dispatch_)
      dispatch_ = Table{dispatch_counts(config_, ranks_, tokens_, by_expert_->first_rows)};
    return *dispatch_;
  }

  MoeConfig config_;
  int ranks_;
  std::int64_t experts_;
  std::int64_t tokens_;
  std::function<Array()> expert_counts_;
  std::mutex mutex_;
  std::optional<Table> by_expert_;
  std::optional<Table> dispatch_;
};

}  // namespace

void supply_counts(Workload& workload, std::int64_t tokens, std::function<Array()> expert_counts) {
  const auto tables = std::make_shared<LazyCounts>(workload, tokens, std::move(expert_counts));
  workload.host_read =
      trace::RepeatingRows{.whole_table = std::bind_front(&LazyCounts::whole_table, tables),
                           .first_rows = std::bind_front(&LazyCounts::first_rows, tables)};
}

Array count_table(
    std::int64_t rows, std::int64_t columns,
    const std::function<void(std::int64_t row, std::span<std::int64_t> counts)>& fill) {
  const TensorType type{DType::int64, {rows, columns}};
  internal::require_memory(fmt::format("the token counts of {} ranks take", rows),
                           static_cast<double>(type.size_bytes()),
                           "use fewer experts, or smaller groups with a larger dp");
  return Array::build(type, [&](std::span<std::byte> bytes) {
    const std::span table(reinterpret_cast<std::int64_t*>(bytes.data()), rows * columns);
    for (std::int64_t row = 0; row < rows; ++row) fill(row, table.subspan(row * columns, columns));
  });
}

}  // namespace twinrank::entries
