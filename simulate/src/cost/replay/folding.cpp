// Finds the symmetry that lets a prediction simulate only some ranks: the smallest period after
// which the ranks' programs (their recorded steps), their groups and the network all repeat.

#include "cost/replay/folding.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>

#include "cost/network/topology.h"

namespace twinrank::simulate {
namespace {

/// The number of ranks after which the network repeats. That is a whole pod, the nodes under one
/// set of leaf switches, if any traffic can be limited by the leaves' uplinks: traffic between
/// pods, or between rails without PXN. Otherwise it is one NVLink domain.
std::int64_t network_period(const Cluster& cluster, int world_size) {
  const std::int64_t per_node = ranks_per_node(cluster);
  const bool shares_uplinks =
      cluster.rail_optimized && !uses_pxn(cluster) && cluster.oversubscription > 1;
  const bool has_several_pods = world_size > per_node * cluster.nodes_per_leaf;
  const std::int64_t pod_nodes = shares_uplinks || has_several_pods ? cluster.nodes_per_leaf : 1;
  return per_node * std::lcm<std::int64_t>(cluster.nodes_per_nvlink_domain, pod_nodes);
}

/// Whether any of the group's messages goes another distance than a whole number of blocks.
bool sends_within_block(const trace::Program& program, const trace::Group& group, int block) {
  const auto stays = [&](const trace::Message& message) {
    return std::int64_t{message.peer} * group.identity.members.axis().stride % block != 0;
  };
  return std::ranges::any_of(program.exchanges, [&](const trace::Exchange& exchange) {
    return &program.groups[exchange.group] == &group &&
           (std::ranges::any_of(program.sends_of(exchange), stays) ||
            std::ranges::any_of(program.receives_of(exchange), stays));
  });
}

class SymmetryTest {
 public:
  /// `network_period` is as the function of that name gives it.
  SymmetryTest(const internal::TraceData& trace, Symmetry symmetry, std::int64_t network_period)
      : trace_(&trace),
        symmetry_(symmetry),
        has_whole_pods_(symmetry.period % network_period == 0) {}

  bool passes() const {
    const auto [world_size, block, period] = symmetry_;
    const std::vector<int>& programs = trace_->program_of_rank;
    for (auto first = programs.begin(); first != programs.end(); first += block) {
      if (!std::equal(first + period, first + block, first)) return false;
    }
    return std::ranges::all_of(trace_->programs, [&](const trace::Program& program) {
      return std::ranges::all_of(program.groups, [&](const trace::Group& group) {
        return maps_onto_another(program, group) || maps_onto_itself(program, group);
      });
    });
  }

 private:
  /// A group within one period, or with the same place in several blocks, maps onto its like.
  bool maps_onto_another(const trace::Program& program, const trace::Group& group) const {
    const internal::Members& members = group.identity.members;
    if (!group.is_translated) {
      const auto [stride, size] = members.axis();
      return members.is_axis() &&
             (symmetry_.period % (stride * size) == 0 || stride % symmetry_.block == 0);
    }
    const auto all_members_agree = [&](int rank, const auto& place_of) {
      return std::ranges::all_of(std::views::iota(0, members.size()), [&](int index) {
        return place_of(rank + members[index] - program.first_rank) == place_of(rank);
      });
    };
    if (all_members_agree(program.first_rank, [&](int rank) { return rank % symmetry_.block; }))
      return true;
    return std::ranges::all_of(std::views::iota(0, symmetry_.clocks()), [&](int clock) {
      const int rank = symmetry_.rank_of(clock);
      return &trace_->program_of(rank) != &program ||
             all_members_agree(rank, [&](int member) { return member / symmetry_.period; });
    });
  }

  /// So does a group that spans whole blocks, which is harmless if no member has a special role.
  bool maps_onto_itself(const trace::Program& program, const trace::Group& group) const {
    if (!group.identity.members.is_axis() || group.is_translated || !group.is_rotation_invariant)
      return false;
    const auto [stride, size] = group.identity.members.axis();
    if (symmetry_.period % stride != 0 || stride * size % symmetry_.block != 0) return false;
    // Only some of a ring's messages cross the spine, so those of a whole pod must be simulated.
    return (stride * size == symmetry_.block && has_whole_pods_) ||
           !sends_within_block(program, group, symmetry_.block);
  }

  const internal::TraceData* trace_;
  Symmetry symmetry_;
  bool has_whole_pods_;
};

/// The smallest period in blocks of that size, among the multiples of `step`.
std::optional<Symmetry> symmetry_in_blocks(const internal::TraceData& trace, int block,
                                           std::int64_t step, std::int64_t network_period) {
  for (std::int64_t period = step; period < block; period += step) {
    const Symmetry symmetry{trace.world_size(), block, static_cast<int>(period)};
    if (block % period == 0 && SymmetryTest(trace, symmetry, network_period).passes())
      return symmetry;
  }
  return std::nullopt;
}

/// A script's programs are long, and its ranks differ by pipeline stage. So it is folded within
/// each stage, and to less than a pod where the uplinks limit nothing.
Symmetry symmetry_of_script(const internal::TraceData& trace, const Cluster& cluster) {
  const int world_size = trace.world_size();
  const std::int64_t pod = network_period(cluster, world_size);
  const std::int64_t domain =
      std::int64_t{ranks_per_node(cluster)} * cluster.nodes_per_nvlink_domain;
  const std::int64_t step = cluster.oversubscription > 1 ? pod : domain;
  Symmetry best = Symmetry::none(world_size);
  for (int block = world_size; block > step && world_size / block * step < best.clocks(); --block) {
    const bool is_aligned = block == world_size || block % pod == 0 || pod % block == 0;
    if (world_size % block != 0 || !is_aligned) continue;
    const std::optional<Symmetry> found = symmetry_in_blocks(trace, block, step, pod);
    if (found && found->clocks() < best.clocks()) best = *found;
  }
  return best;
}

}  // namespace

Symmetry symmetry_of(const internal::TraceData& trace, const Cluster& cluster) {
  const int world_size = trace.world_size();
  // Each of these makes ranks differ in ways that their programs do not show.
  if (cluster.jitter > 0 || !cluster.slow_parts.empty() || cluster.placement != RankOrder::packed)
    return Symmetry::none(world_size);
  if (trace.script) return symmetry_of_script(trace, cluster);
  const std::int64_t pod = network_period(cluster, world_size);
  return symmetry_in_blocks(trace, world_size, pod, pod).value_or(Symmetry::none(world_size));
}

}  // namespace twinrank::simulate
