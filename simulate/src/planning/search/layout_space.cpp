#include "planning/search/layout_space.h"

#include <algorithm>
#include <numeric>

#include "planning/search/layout_rules.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

constexpr int kHybrid = static_cast<int>(Sharding::hybrid);

std::vector<int> powers_of_two_to(std::int64_t most) {
  std::vector<int> powers;
  for (int power = 1; power <= most; power *= 2) powers.push_back(power);
  return powers;
}

std::vector<int> divisors_of(std::int64_t number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= std::min<std::int64_t>(number, kMaxWorldSize); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

/// Replaces each layout by one for each of `values(layout)`.
template <typename Field>
void vary_by(std::vector<Layout>& layouts, Field Layout::* field, const auto& values) {
  std::vector<Layout> varied;
  for (Layout layout : layouts) {
    for (const int value : values(layout)) {
      layout.*field = static_cast<Field>(value);
      varied.push_back(layout);
    }
  }
  layouts = std::move(varied);
}

template <typename Field>
void vary(std::vector<Layout>& layouts, Field Layout::* field, const std::vector<int>& values) {
  vary_by(layouts, field, [&](const Layout&) -> const std::vector<int>& { return values; });
}

/// Where a choice makes no difference, one value stands for all.
std::vector<int> if_it_matters(bool matters, std::vector<int> values) {
  if (!matters) values.resize(1);
  return values;
}

/// The powers of two up to 8, and every count of chunks that divides the layers evenly, give or
/// take the room that the embedding and the head need.
std::vector<int> usual_interleaves(std::int64_t layers, int pp) {
  constexpr int kMostInterleave = 32;
  constexpr int kMostSpareLayers = 3;
  std::vector<int> values;
  for (int value = 1; value <= (pp == 1 ? 1 : kMostInterleave); ++value) {
    const std::int64_t chunks = std::int64_t{pp} * value;
    if (8 % value == 0 ||
        (internal::divide_up(layers, chunks) * chunks) - layers <= kMostSpareLayers)
      values.push_back(value);
  }
  return values;
}

/// Hybrid sharding is tried within a node, a rack, and a few hundred GPUs.
std::vector<int> usual_replicas(const Layout& mesh) {
  std::vector<int> values;
  for (const int gpus : {512, 64, 8}) {
    if (mesh.stage_gpus() > gpus && gpus > mesh.tp && mesh.stage_gpus() % gpus == 0)
      values.push_back(mesh.stage_gpus() / gpus);
  }
  return values;
}

Pins pins_of(const TrainingWork& work) {
  Pins pins(work.job.layout);
  pins.fill_from(Pins(work.settings.framework.layout));
  const double layers = std::accumulate(pins.stages().begin(), pins.stages().end(), 0.0);
  if (!pins.stages().empty() && layers != static_cast<double>(work.units.layers()))
    refuse("stages add up to {} layers; make that the model's {}", layers, work.units.layers());
  return pins;
}

}  // namespace

std::int64_t LayoutFamily::size() const {
  return std::ssize(splits) * std::ssize(schedules) * std::ssize(shardings);
}

Layout LayoutFamily::layout(std::size_t split, std::size_t schedule, std::size_t sharding) const {
  Layout whole = splits[split];
  whole.schedule = schedules[schedule].schedule;
  whole.interleave = schedules[schedule].interleave;
  whole.sharding = shardings[sharding].sharding;
  whole.dp_overlap = shardings[sharding].dp_overlap;
  return whole;
}

LayoutSpace::LayoutSpace(const TrainingWork& work)
    : work_(work),
      pins_(internal::with_error_context("the layout", [&] { return pins_of(work); })) {
  const std::vector<Layout> all = meshes(pins_.values_or("gpus", {}));
  add_meshes(all);
  if (meshes_.empty()) refuse_closest(all);
}

void LayoutSpace::refuse_closest(const std::vector<Layout>& meshes) const {
  BrokenRule mildest{-1};
  Layout closest;
  for (const Layout& mesh : meshes) {
    for (const LayoutFamily& family : all_families_of(mesh)) {
      // The lists are independent, so the closest layout has the best entry of each.
      BrokenRule broken;
      const auto best_of = [&](const std::vector<Layout>& layouts, const auto& check) {
        std::vector<BrokenRule> results(layouts.size(), broken);
        for (std::size_t i = 0; i < layouts.size(); ++i) check(layouts[i], results[i]);
        const auto best = std::ranges::max_element(results, {}, &BrokenRule::rules_held);
        broken = *best;
        return best - results.begin();
      };
      const auto split = best_of(family.splits, std::bind_front(check_split, std::cref(work_)));
      const auto schedule = best_of(
          family.schedules, std::bind_front(check_schedule, std::cref(work_), std::cref(pins_)));
      if (broken.rules_held > mildest.rules_held) {
        std::tie(mildest, closest) =
            std::pair(broken, family.layout(split, schedule, /*sharding=*/0));
      }
    }
  }
  if (mildest.remedy == nullptr) {
    refuse("no tp x cp x pp x dp gives the GPUs that {} allows; change the count, or pin less",
           internal::in_quotes(work_.job.layout));
  }
  const Model& model = work_.job.model;
  refuse(
      "no layout is possible: {}. The model has {} layers, {} heads, {} key heads and {} experts, "
      "and a step has {} sequences of {} tokens. The closest layout is "
      "tp={},cp={},pp={},dp={},ep={},micro_batch={},interleave={}",
      mildest.remedy, model.layers, model.heads, model.kv_heads, model.experts, work_.sequences(),
      work_.job.sequence_tokens, closest.tp, closest.cp, closest.pp, closest.dp, closest.ep,
      closest.micro_batch, closest.interleave);
}

void LayoutSpace::add_meshes(const std::vector<Layout>& meshes) {
  for (const Layout& mesh : meshes) {
    if (!families_of(mesh).empty()) meshes_[mesh.gpus()].insert(mesh);
  }
}

std::vector<int> LayoutSpace::add_counts(const std::vector<int>& counts) {
  if (!counts.empty()) add_meshes(meshes(counts));
  std::vector<int> possible = counts;
  std::erase_if(possible, [&](int count) { return !meshes_.contains(count); });
  return possible;
}

std::vector<Layout> LayoutSpace::meshes(const std::vector<int>& counts) const {
  const TrainingJob& job = work_.job;
  std::set<int> factors;
  for (const int count : counts)
    std::ranges::copy(divisors_of(count), std::inserter(factors, factors.end()));
  const auto sizes_to = [&](std::int64_t most) {
    return counts.empty() ? powers_of_two_to(std::min<std::int64_t>(most, job.most_gpus))
                          : std::vector(factors.begin(), factors.end());
  };
  const auto chunks = static_cast<std::int64_t>(pins_.stages().size());
  std::vector<Layout> all(1);
  vary(all, &Layout::tp, pins_.values_or("tp", powers_of_two_to(8)));
  vary(all, &Layout::cp, pins_.values_or("cp", sizes_to(job.sequence_tokens)));
  vary(all, &Layout::pp,
       pins_.values_or("pp", chunks > 0 ? divisors_of(chunks) : sizes_to(work_.units.layers())));
  const std::vector<int> dp_sizes = pins_.values_or("dp", divisors_of(work_.sequences()));
  vary_by(all, &Layout::dp, [&](const Layout& mesh) {
    // This only keeps the list short. The limits on the count follow.
    std::vector<int> sizes;
    std::ranges::copy_if(dp_sizes, std::back_inserter(sizes), [&](int dp) {
      return 1.0 * mesh.tp * mesh.cp * mesh.pp * dp <= kMaxWorldSize;
    });
    return sizes;
  });
  std::erase_if(all, [&](const Layout& mesh) {
    double gpus = 1;
    double pinned_gpus = 1;
    for (const auto& [key, size] :
         {std::pair("tp", mesh.tp), {"cp", mesh.cp}, {"pp", mesh.pp}, {"dp", mesh.dp}}) {
      gpus *= size;
      if (pins_.contains(key)) pinned_gpus *= size;
    }
    if (!counts.empty()) return std::ranges::count(counts, gpus) == 0;
    return gpus >
           std::clamp<double>(pinned_gpus, std::min(job.most_gpus, kMaxWorldSize), kMaxWorldSize);
  });
  return all;
}

std::vector<Layout> LayoutSpace::splits_of(const Layout& mesh) const {
  const internal::Moe* moe = work_.units.moe();
  std::vector layouts{mesh};
  const auto choose = [&](auto field, const char* key, const std::vector<int>& usual,
                          bool matters = true) {
    vary(layouts, field, if_it_matters(matters, pins_.values_or(key, usual)));
  };
  choose(&Layout::ep, "ep",
         divisors_of(moe != nullptr ? std::gcd(moe->experts, mesh.stage_gpus()) : 1));
  choose(&Layout::etp, "etp", {1});
  choose(&Layout::sequence_parallel, "sequence_parallel", {0, 1}, mesh.tp > 1);
  choose(&Layout::tp_overlap, "tp_overlap", {0}, mesh.tp > 1);
  choose(&Layout::context, "context", {0, 1}, mesh.cp > 1);
  choose(&Layout::attention, "attention", {0});
  const auto choose_for_experts = [&](auto field, const char* key, const std::vector<int>& usual) {
    const std::vector<int> values = pins_.values_or(key, usual);
    vary_by(layouts, field, [&](const Layout& each) { return if_it_matters(each.ep > 1, values); });
  };
  choose_for_experts(&Layout::dispatcher, "dispatcher", {0, 1});
  choose_for_experts(&Layout::ep_overlap, "ep_overlap", {0});
  return layouts;
}

std::vector<Layout> LayoutSpace::schedules_of(const Layout& mesh) const {
  std::vector layouts{mesh};
  vary(layouts, &Layout::schedule, pins_.values_or("schedule", {0}));
  const auto chunks = static_cast<int>(pins_.stages().size());
  vary_by(layouts, &Layout::interleave, [&](const Layout& each) {
    std::vector<int> usual = usual_interleaves(work_.units.layers(), mesh.pp);
    // Without interleaving, the last stage's passes could not overlap each other.
    const bool overlaps =
        work_.units.moe() != nullptr && pins_.values_or("ep_overlap", {}) == std::vector{1};
    if (overlaps && mesh.pp > 1 && each.schedule == Schedule::one_f_one_b) std::erase(usual, 1);
    if (each.schedule == Schedule::dualpipev) usual = {2};
    if (chunks > 0) usual = {std::max(1, chunks / mesh.pp)};
    return pins_.values_or("interleave", usual);
  });
  return layouts;
}

std::vector<int> LayoutSpace::shardings_for(const Layout& mesh) const {
  const int replicas = work_.units.moe() != nullptr ? mesh.stage_gpus() : mesh.dense_replicas();
  return if_it_matters(replicas > 1, pins_.values_or("sharding", {0, 1, 2, 3, 4}));
}

// Every other sharding has one replica. Hybrid sharding with one is plain FSDP.
std::vector<int> LayoutSpace::replica_counts_of(const Layout& mesh) const {
  const std::vector<int> kinds = shardings_for(mesh);
  if (std::ranges::count(kinds, kHybrid) == 0) return {1};
  std::vector<int> counts = pins_.values_or("dp_replicate", usual_replicas(mesh));
  if ((kinds.size() > 1 || counts.empty()) && std::ranges::count(counts, 1) == 0)
    counts.insert(counts.begin(), 1);
  return counts;
}

std::vector<Layout> LayoutSpace::shardings_of(const Layout& mesh) const {
  std::vector<int> kinds = shardings_for(mesh);
  if (mesh.dp_replicate > 1) kinds = {kHybrid};
  if (kinds.size() > 1) std::erase(kinds, kHybrid);
  std::vector layouts{mesh};
  vary(layouts, &Layout::sharding, kinds);
  vary(layouts, &Layout::dp_overlap,
       if_it_matters(mesh.stage_gpus() > 1, pins_.values_or("dp_overlap", {1})));
  return layouts;
}

std::vector<LayoutFamily> LayoutSpace::all_families_of(const Layout& mesh) const {
  std::vector batched{mesh};
  vary(batched, &Layout::micro_batch, pins_.values_or("micro_batch", {1, 2, 4}));
  vary(batched, &Layout::dp_replicate, replica_counts_of(mesh));
  std::vector<LayoutFamily> families;
  families.reserve(batched.size());
  for (const Layout& each : batched)
    families.push_back({splits_of(each), schedules_of(each), shardings_of(each)});
  return families;
}

std::vector<LayoutFamily> LayoutSpace::families_of(const Layout& mesh) const {
  const auto keep_sound = [](std::vector<Layout>& layouts, const auto& check) {
    std::erase_if(layouts, [&](const Layout& layout) {
      BrokenRule broken;  // NOLINT(misc-const-correctness): `check` writes it.
      check(layout, broken);
      return broken.remedy != nullptr;
    });
  };
  std::vector<LayoutFamily> families = all_families_of(mesh);
  for (LayoutFamily& family : families) {
    keep_sound(family.splits, std::bind_front(check_split, std::cref(work_)));
    keep_sound(family.schedules,
               std::bind_front(check_schedule, std::cref(work_), std::cref(pins_)));
  }
  std::erase_if(families, [](const LayoutFamily& family) { return family.size() == 0; });
  return families;
}

std::vector<int> LayoutSpace::gpu_counts() const {
  std::vector<int> counts;
  counts.reserve(meshes_.size());
  for (const auto& [count, meshes] : meshes_) counts.push_back(count);
  return counts;
}

std::vector<LayoutFamily> LayoutSpace::families_on(int gpus, const Cluster& cluster) const {
  std::vector<LayoutFamily> families;
  for (const Layout& mesh : meshes_.at(gpus))
    std::ranges::move(families_of(mesh), std::back_inserter(families));
  const bool uses_graphs =
      work_.settings.framework.cuda_graphs_on_racks && cluster.nodes_per_nvlink_domain > 1;
  const std::vector<int> graphs = pins_.values_or("cuda_graphs", {uses_graphs ? 1 : 0});
  // DeepEP is tried only on GPUs that it was timed on, or whose file gives its rate.
  const bool lacks_deepep = !pins_.contains("dispatcher") &&
                            internal::source_of(cluster, "deepep.sm_bandwidth") == Source::assumed;
  for (LayoutFamily& family : families) {
    vary(family.splits, &Layout::cuda_graphs, graphs);
    std::erase_if(family.splits, [&](const Layout& split) {
      return lacks_deepep && split.dispatcher == Dispatcher::deepep;
    });
  }
  return families;
}

}  // namespace twinrank::simulate
