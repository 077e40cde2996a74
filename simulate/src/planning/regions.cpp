#include "planning/regions.h"

#include <array>
#include <numeric>

#include "cost/network/rack_placement.h"
#include "cost/picoseconds.h"
#include "planning/step/small_kernels.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

/// Without what cannot change a unit's cost, so that more layouts share it.
Layout as_a_unit_sees(const Layout& layout) {
  Layout seen = layout;
  seen.pp = seen.dp = seen.interleave = 1;
  seen.sharding = Sharding::none;
  return seen;
}

Layout as_a_block_sees(Block block, const Layout& layout) {
  Layout seen = as_a_unit_sees(layout);
  seen.recompute = Recompute::none;
  if (block != Block::experts) seen.ep = 1;
  if (block == Block::attention) {
    seen.sequence_parallel = seen.tp_overlap = false;
  } else {
    seen.context = Context::zigzag;
    seen.attention = AttentionKernel::fused;
  }
  return seen;
}

/// How many consecutive groups of that size must be timed, for the worst placed to be among them.
/// Where they do not fill an NVLink domain evenly, one lies across its edge.
int groups_to_time(int domain_gpus, int ranks, bool may_straddle) {
  return may_straddle && domain_gpus % ranks != 0 ? (domain_gpus / ranks) + 1 : 1;
}

/// Unfused attention describes its batched GEMMs as grouped ones, but they cost what plain ones do.
Cluster with_batched_gemms(Cluster cluster) {
  cluster.extension->experts.grouped = {};
  cluster.sources["experts.grouped_efficiency"] = internal::source_of(cluster, "gemm.efficiency");
  return cluster;
}

}  // namespace

Effort Effort::of(const Prediction& prediction) {
  Effort effort{in_seconds(prediction.time),
                in_seconds(prediction.compute_time),
                {},
                {prediction.extrapolations.begin(), prediction.extrapolations.end()}};
  for (const auto& [kind, load] : prediction.busiest_by_kind) {
    effort.links[kind] = {load.bytes, load.utilisation * effort.seconds};
  }
  return effort;
}

void Effort::add(const Effort& other, double times) {
  seconds += times * other.seconds;
  compute_seconds += times * other.compute_seconds;
  for (const auto& [kind, link] : other.links) {
    links[kind].bytes += times * link.bytes;
    links[kind].busy_seconds += times * link.busy_seconds;
  }
  extrapolations.insert(other.extrapolations.begin(), other.extrapolations.end());
}

Effort extended(Effort longer, const Effort& shorter, double times_their_difference) {
  const Effort once = longer;
  longer.add(once, times_their_difference);
  longer.add(shorter, -times_their_difference);
  return longer;
}

bool is_recomputed(Block block, Unit unit, Recompute recompute) {
  if (unit == Unit::embedding || unit == Unit::head) return false;
  return recompute == Recompute::full ||
         (recompute == Recompute::selective && block == Block::attention);
}

int domain_gpus_of(const Cluster& cluster) {
  return cluster.gpus_per_node * cluster.nodes_per_nvlink_domain;
}

double nic_bytes_per_second_a_gpu(const Cluster& cluster) {
  return cluster.nic_bytes_per_second * cluster.nics_per_node / cluster.gpus_per_node;
}

Cluster thinned(Cluster cluster, int stride) {
  const int gpus = cluster.gpus_per_node;
  const double gpu_bytes_per_second = nic_bytes_per_second_a_gpu(cluster);
  if (gpus % stride == 0) {
    cluster.gpus_per_node /= stride;
  } else {
    cluster.gpus_per_node = 1;
    cluster.nodes_per_nvlink_domain = std::max(1, cluster.nodes_per_nvlink_domain * gpus / stride);
    cluster.nodes_per_leaf = std::max(1, cluster.nodes_per_leaf * gpus / stride);
  }
  cluster.ranks_per_node = 0;
  cluster.nics_per_node = std::max(1, cluster.nics_per_node * cluster.gpus_per_node / gpus);
  cluster.nic_bytes_per_second =
      gpu_bytes_per_second * cluster.gpus_per_node / cluster.nics_per_node;
  return cluster;
}

int nodes_per_rack(const Cluster& cluster, const Layout& layout) {
  const std::array spans = {layout.tp, layout.tp * layout.cp, layout.ep, layout.stage_gpus()};
  const int nodes = scheduled_nodes_per_rack(cluster, layout.gpus(), spans);
  // Data-parallel traffic mostly overlaps compute, so aligning the stages with the racks is worth
  // an eighth of a rack at most.
  if (nodes < cluster.nodes_per_nvlink_domain && 8 * nodes >= 7 * cluster.nodes_per_nvlink_domain)
    return nodes;
  return scheduled_nodes_per_rack(cluster, layout.gpus(), std::span(spans).first(3));
}

Regions::Placement Regions::placement_of(const Layout& layout) const {
  return {nodes_per_rack(cluster_, layout), layout.gpus() > domain_gpus_of(cluster_)};
}

Cluster Regions::cluster_for(const Layout& layout) const {
  return with_nodes_per_rack(cluster_, nodes_per_rack(cluster_, layout));
}

const BlockCost& Regions::block(Block block, const Layout& layout) {
  const Layout seen = as_a_block_sees(block, layout);
  const Placement placement = placement_of(layout);
  return blocks_.get({block, seen, placement}, [&] {
    const Cluster placed = cluster_for(layout);
    if (block == Block::attention) return estimate_attention(seen, placed, placement.may_straddle);
    const int ranks = block == Block::experts ? seen.ep : seen.tp;
    return estimate_block(block, seen, placed, ranks,
                          groups_to_time(domain_gpus_of(placed), ranks, placement.may_straddle));
  });
}

BlockCost Regions::estimate_block(Block block, const Layout& layout, const Cluster& cluster,
                                  int ranks, int groups) const {
  const StepShape shape{model_, sequence_tokens_, layout};
  Workload workload{.world_size = groups * ranks};
  if (block == Block::experts) {
    workload.host_read = [counts = shape.expert_counts()](std::string_view, int) { return counts; };
  }
  std::int64_t weight_bytes = 0;
  const auto estimated = [&](bool goes_back) {
    const auto describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
      const Group own = Mesh(rank, {{"groups", groups}, {"own", ranks}}).along("own");
      Blocks blocks(rank, {own, own, own}, shape);
      Tape tape;
      const Tensor out = blocks.forward(block, in_no_time(rank, shape.input_of(block)), tape);
      weight_bytes = blocks.weight_bytes();
      // The next block counts the result as its own, and gives a gradient of its size.
      if (goes_back) {
        tape.backward(in_no_time(rank, out.type(), {out}));
      } else {
        weight_bytes += out.type().size_bytes();
        rank.work({.name = "end", .inputs = {out}, .seconds = 0});
      }
      return Tensors{};
    };
    return estimate({.describe = describe}, workload, cluster);
  };
  const Prediction forward = estimated(false);
  const std::int64_t kept_bytes = forward.final_memory_bytes - weight_bytes;
  const Prediction both = estimated(true);
  BlockCost cost{Effort::of(forward), Effort::of(both),
                 static_cast<double>(shape.input_of(block).size_bytes()),
                 static_cast<double>(kept_bytes),
                 static_cast<double>(both.peak_memory_bytes - weight_bytes - kept_bytes)};
  cost.backward.add(cost.forward, -1);
  return cost;
}

// A ring's estimate takes time in the square of its length, and its steps repeat. So a long one is
// continued from two shorter ones, which already leave their NVLink domain.
BlockCost Regions::estimate_attention(const Layout& layout, const Cluster& placed,
                                      bool may_straddle) const {
  const Cluster cluster = with_batched_gemms(thinned(placed, layout.tp));
  const int ranks = std::max(8, 2 * domain_gpus_of(cluster));
  if (layout.context == Context::ulysses || layout.cp <= 2 * ranks) {
    return estimate_block(Block::attention, layout, cluster, layout.cp,
                          groups_to_time(domain_gpus_of(cluster), layout.cp, may_straddle));
  }
  const BlockCost shorter = estimate_block(Block::attention, layout, cluster, ranks);
  BlockCost cost = estimate_block(Block::attention, layout, cluster, 2 * ranks);
  const double times = (static_cast<double>(layout.cp) / ranks) - 2;
  cost.forward = extended(cost.forward, shorter.forward, times);
  cost.backward = extended(cost.backward, shorter.backward, times);
  return cost;
}

const UnitCost& Regions::unit(Unit unit, const Layout& layout) {
  return units_.get({unit, as_a_unit_sees(layout), placement_of(layout)},
                    [&] { return sum_blocks(unit, layout); });
}

// A stretch that is recomputed keeps only its input, and has the rest again while it goes back.
UnitCost Regions::sum_blocks(Unit unit, const Layout& layout) {
  UnitCost cost;
  double recomputed_bytes = 0;
  bool follows_recomputed = false;
  for (const Block kind : blocks_of(model_, unit)) {
    const BlockCost& part = block(kind, layout);
    const bool again = is_recomputed(kind, unit, layout.recompute);
    cost.forward_seconds += part.forward.seconds;
    cost.backward_seconds += part.backward.seconds + (again ? part.forward.seconds : 0);
    cost.passing_bytes = std::max(cost.passing_bytes, part.passing_bytes);
    (again ? recomputed_bytes : cost.kept_bytes) += part.kept_bytes;
    if (again && !follows_recomputed) {
      cost.kept_bytes += part.input_bytes;
      recomputed_bytes -= part.input_bytes;
    }
    follows_recomputed = again;
  }
  cost.passing_bytes += std::max(0.0, recomputed_bytes);
  return cost;
}

const Effort& Regions::weight_traffic(const std::vector<TimedUnit>& units, WeightTraffic traffic,
                                      const Layout& layout) {
  const int ep = model_.experts > 0 ? layout.ep : layout.tp;
  const auto [nodes, may_straddle] = placement_of(layout);
  const int stages =
      groups_to_time(nodes * cluster_.gpus_per_node, layout.stage_gpus(), may_straddle);
  return traffic_.get({nodes, stages, layout.stage_gpus(), layout.tp, ep, traffic, units}, [&] {
    const int stride = std::gcd(layout.tp, ep);
    const int ranks = layout.stage_gpus() / stride;
    const auto describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
      const auto copies = [&](const char* name, int apart) {
        return Mesh(rank, {{"stages", stages}, {name, ranks / apart}, {"shards", apart}})
            .along(name);
      };
      pass_with_weight_traffic(
          rank, {copies("dense", layout.tp / stride), copies("experts", ep / stride)}, units,
          traffic);
      return Tensors{};
    };
    Effort effort = Effort::of(estimate({.describe = describe}, {.world_size = stages * ranks},
                                        thinned(cluster_for(layout), stride)));
    for (const TimedUnit& unit : units) effort.seconds -= unit.seconds;
    effort.seconds = std::max(0.0, effort.seconds);
    return effort;
  });
}

}  // namespace twinrank::simulate
