#include "planning/layout_space.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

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

/// Replaces each layout by one for each value of a field.
template <typename Field>
void vary(std::vector<Layout>& layouts, Field Layout::* field, const std::vector<int>& values) {
  std::vector<Layout> varied;
  varied.reserve(layouts.size() * values.size());
  for (Layout layout : layouts) {
    for (const int value : values) {
      layout.*field = static_cast<Field>(value);
      varied.push_back(layout);
    }
  }
  layouts = std::move(varied);
}

}  // namespace

LayoutSpace::LayoutSpace(const TrainingJob& job)
    : job_(job),
      sequences_(job.tokens_per_step / job.sequence_tokens),
      pins_(internal::with_error_context("the layout",
                                         [&] { return Pins(job.layout, job.model.layers); })) {
  const auto [mildest, closest] = add_meshes(meshes(pins_.values_or("gpus", {})));
  if (mildest.passed < 0) {
    refuse("no tp x cp x pp x dp gives the GPUs that {} allows; change the count, or pin less",
           internal::in_quotes(job.layout));
  }
  if (!meshes_.empty()) return;
  const Model& model = job.model;
  refuse(
      "no layout is possible for {} layers, {} heads, {} key heads, {} experts and {} sequences of "
      "{} tokens. The closest is {}; {}",
      model.layers, model.heads, model.kv_heads, model.experts, sequences_, job.sequence_tokens,
      layout_text(to_parameters(closest)), mildest.remedy);
}

std::pair<LayoutSpace::Flaw, Layout> LayoutSpace::add_meshes(const std::vector<Layout>& meshes) {
  Flaw mildest{-1};
  Layout closest;
  for (const Layout& mesh : meshes) {
    bool is_sound = false;
    for (const Layout& layout : variants_of(mesh)) {
      const Flaw flaw = flaw_of(layout);
      if (flaw.passed > mildest.passed) std::tie(mildest, closest) = std::pair(flaw, layout);
      if (flaw.remedy != nullptr) continue;
      is_sound = true;
      auto& chunks = chunks_[layout.pp * layout.interleave];
      if (chunks.empty()) chunks = simulate::chunks_of(job_.model, layers_of(layout));
    }
    if (is_sound) meshes_[mesh.gpus()].insert(mesh);
  }
  return {mildest, closest};
}

std::vector<int> LayoutSpace::add_counts(const std::vector<int>& counts) {
  if (!counts.empty()) add_meshes(meshes(counts));
  std::vector<int> possible = counts;
  std::erase_if(possible, [&](int count) { return !meshes_.contains(count); });
  return possible;
}

std::vector<Layout> LayoutSpace::meshes(const std::vector<int>& counts) const {
  std::set<int> factors;
  for (const int count : counts)
    std::ranges::copy(divisors_of(count), std::inserter(factors, factors.end()));
  const auto sizes_to = [&](std::int64_t most) {
    return counts.empty() ? powers_of_two_to(std::min<std::int64_t>(most, job_.most_gpus))
                          : std::vector(factors.begin(), factors.end());
  };
  const auto chunks = static_cast<std::int64_t>(pins_.stages().size());
  std::vector<Layout> all(1);
  vary(all, &Layout::tp, pins_.values_or("tp", powers_of_two_to(8)));
  vary(all, &Layout::cp, pins_.values_or("cp", sizes_to(job_.sequence_tokens)));
  vary(all, &Layout::pp,
       pins_.values_or("pp", chunks > 0 ? divisors_of(chunks) : sizes_to(job_.model.layers)));
  vary(all, &Layout::dp, pins_.values_or("dp", divisors_of(sequences_)));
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
           std::clamp<double>(pinned_gpus, std::min(job_.most_gpus, kMaxWorldSize), kMaxWorldSize);
  });
  return all;
}

std::vector<Layout> LayoutSpace::variants_of(const Layout& mesh) const {
  std::vector layouts{mesh};
  // Where a choice makes no difference, one value stands for all.
  const auto choose = [&](auto field, const char* key, const std::vector<int>& usual,
                          bool matters = true) {
    std::vector<int> values = pins_.values_or(key, usual);
    if (!matters) values.resize(1);
    vary(layouts, field, values);
  };
  const auto chunks = static_cast<int>(pins_.stages().size());
  const bool has_experts = job_.model.experts > 0;
  choose(&Layout::ep, "ep",
         divisors_of(has_experts ? std::gcd(job_.model.experts, mesh.stage_gpus()) : 1));
  choose(&Layout::micro_batch, "micro_batch", {1, 2, 4});
  choose(&Layout::interleave, "interleave",
         chunks > 0 ? std::vector{std::max(1, chunks / mesh.pp)}
                    : powers_of_two_to(mesh.pp > 1 ? 8 : 1));
  choose(&Layout::sequence_parallel, "sequence_parallel", {0, 1}, mesh.tp > 1);
  choose(&Layout::tp_overlap, "tp_overlap", {0}, mesh.tp > 1);
  choose(&Layout::context, "context", {0, 1}, mesh.cp > 1);
  choose(&Layout::recompute, "recompute", {0, 1, 2});
  choose(&Layout::sharding, "sharding", {0, 1, 2},
         has_experts ? mesh.stage_gpus() > 1 : mesh.dense_copies() > 1);
  choose(&Layout::attention, "attention", {0});
  return layouts;
}

LayoutSpace::Flaw LayoutSpace::flaw_of(const Layout& layout) const {
  const Model& model = job_.model;
  Flaw flaw;
  const auto need = [&](bool holds, const char* remedy) {
    if (flaw.remedy == nullptr && !holds) flaw.remedy = remedy;
    if (flaw.remedy == nullptr) ++flaw.passed;
  };
  const std::int64_t tokens = job_.sequence_tokens;
  const std::int64_t at_once = std::int64_t{layout.dp} * layout.micro_batch;
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.interleave;
  const bool is_split = layout.cp > 1;
  need(model.heads % layout.tp == 0 &&
           (model.kv_heads % layout.tp == 0 || layout.tp % model.kv_heads == 0),
       "tp must divide the heads, and divide the key heads or be a multiple of them");
  need(sequences_ % at_once == 0, "dp x micro_batch must divide the sequences");
  need(chunks <= model.layers, "pp x interleave must not exceed the layers");
  need(pins_.stages().empty() || chunks == std::ssize(pins_.stages()),
       "stages must list pp x interleave chunks");
  need(layout.interleave == 1 || (layout.pp > 1 && sequences_ / at_once % layout.pp == 0),
       "to interleave, pp must be above 1 and divide the micro-batches");
  need(tokens % (std::int64_t{layout.cp} *
                 (is_split && layout.context == Context::zigzag ? 2 : 1)) ==
           0,
       "cp must divide a sequence, and for zigzag so must 2 x cp");
  need(!layout.sequence_parallel || tokens / layout.cp % layout.tp == 0,
       "for sequence_parallel, cp x tp must divide a sequence");
  need(!is_split || layout.context != Context::ulysses || model.heads / layout.tp % layout.cp == 0,
       "for ulysses, cp x tp must divide the heads");
  need(!is_split || layout.attention == AttentionKernel::fused, "cp above 1 needs fused attention");
  need(std::max<std::int64_t>(model.experts, 1) % layout.ep == 0 &&
           layout.stage_gpus() % layout.ep == 0,
       "ep must divide the experts and tp x cp x dp");
  need(layout.tp == 1 || layout.sequence_parallel || (model.experts == 0 && !layout.tp_overlap),
       "with tp above 1, experts and tp_overlap need sequence_parallel");
  return flaw;
}

std::vector<int> LayoutSpace::gpu_counts() const {
  std::vector<int> counts;
  counts.reserve(meshes_.size());
  for (const auto& [count, meshes] : meshes_) counts.push_back(count);
  return counts;
}

std::vector<Layout> LayoutSpace::layouts_on(int gpus) const {
  std::vector<Layout> layouts;
  for (const Layout& mesh : meshes_.at(gpus)) {
    std::ranges::copy_if(variants_of(mesh), std::back_inserter(layouts),
                         [&](const Layout& layout) { return flaw_of(layout).remedy == nullptr; });
  }
  return layouts;
}

std::vector<std::int64_t> LayoutSpace::layers_of(const Layout& layout) const {
  return pins_.stages().empty() ? even_layers(job_.model.layers, layout.pp * layout.interleave)
                                : pins_.stages();
}

}  // namespace twinrank::simulate
