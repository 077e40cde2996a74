#include "planning/step/data_parallel.h"

#include "planning/step/small_kernels.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {
namespace {

/// Calls `visit(group, parameters in a member's shard)` for those that have copies.
template <typename Visit>
void for_each_shard(const CopyGroups& groups, ParameterCounts counts, const Visit& visit) {
  for (const auto& [group, count] :
       {std::pair(groups.dense, counts.dense), {groups.experts, counts.experts}}) {
    if (group.size() > 1 && count > 0) visit(group, internal::divide_up(count, group.size()));
  }
}

}  // namespace

void pass_with_weight_traffic(const Rank& rank, const CopyGroups& groups,
                              std::span<const TimedUnit> units, WeightTraffic traffic) {
  const auto gather = [&](std::size_t unit) {
    std::vector<Tensor> weights;
    if (!traffic.gathers_weights || unit == units.size()) return weights;
    for_each_shard(groups, units[unit].parameters, [&](const Group& group, std::int64_t shard) {
      weights.push_back(group.all_gather(in_no_time(rank, {kHalf, {shard}})));
    });
    return weights;
  };
  std::vector<Tensor> next = gather(0);
  for (std::size_t unit = 0; unit < units.size(); ++unit) {
    rank.work({.name = "unit",
               .inputs = std::exchange(next, gather(unit + 1)),
               .seconds = units[unit].seconds});
    if (traffic.gradients == GradientSum::none) continue;
    for_each_shard(groups, units[unit].parameters, [&](const Group& group, std::int64_t shard) {
      const Tensor gradients = in_no_time(rank, {DType::float32, {group.size(), shard}});
      traffic.gradients == GradientSum::scattered ? group.reduce_scatter(gradients)
                                                  : group.all_reduce(gradients);
    });
  }
}

}  // namespace twinrank::simulate
