#include "planning/step/priced_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "planning/layers/blocks.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

/// The same distribution as `twinrank estimate moe --set skew=S` has.
std::vector<double> skewed_expert_tokens(const internal::Moe& moe, double skew) {
  constexpr std::int64_t kSampleTokens = 1 << 20;
  const Workload layer = make_workload(find_algorithm("moe"), /*world_size=*/1,
                                       {{"tokens", kSampleTokens},
                                        {"num_experts", moe.experts},
                                        {"top_k", moe.top_k},
                                        {"skew", skew}});
  const std::vector<std::int64_t> counts = layer.host_read("expert_counts", 0).integers();
  return {counts.begin(), counts.end()};
}

std::vector<double> expert_shares_of(const internal::Moe* moe, const TrainingSettings& settings) {
  std::vector<double> tokens = settings.logged_expert_tokens;
  if (tokens.empty() && settings.routing_skew == 0) return {};
  if (moe == nullptr) internal::refuse("the model has no experts; leave the routing out");
  if (tokens.empty()) tokens = skewed_expert_tokens(*moe, settings.routing_skew);
  if (std::ssize(tokens) > moe->experts) {
    internal::refuse("the routing log has {} experts, and the model {}; use a log of this model",
                     tokens.size(), moe->experts);
  }
  tokens.resize(moe->experts);
  const double total = std::reduce(tokens.begin(), tokens.end());
  for (double& share : tokens) share /= total;
  return tokens;
}

/// Without what cannot change a unit's cost, so that more layouts share it.
Layout as_layers_see(const Layout& layout) {
  return {.tp = layout.tp,
          .cp = layout.cp,
          .ep = layout.ep,
          .etp = layout.etp,
          .micro_batch = layout.micro_batch,
          .sequence_parallel = layout.sequence_parallel,
          .tp_overlap = layout.tp_overlap,
          .context = layout.context,
          .dispatcher = layout.dispatcher,
          .ep_overlap = layout.ep_overlap,
          .attention = layout.attention,
          .cuda_graphs = layout.cuda_graphs};
}

}  // namespace

TrainingWork::TrainingWork(const TrainingJob& training_job,
                           const TrainingSettings& training_settings)
    : job(training_job),
      settings(training_settings),
      units(job.model),
      expert_shares(expert_shares_of(units.moe(), settings)) {
  double layers_flops = 0;
  for (UnitId id = 0; id < units.distinct.size(); ++id) {
    const double flops = record_unit(shape_of({}), units.distinct[id]).model_flops *
                         static_cast<double>(std::ranges::count(units.order, id)) /
                         static_cast<double>(job.sequence_tokens);
    flops_per_token += flops;
    if (units.distinct[id].role == Unit::Role::layer) layers_flops += flops;
  }
  head_layers = ((flops_per_token / layers_flops) - 1) * static_cast<double>(units.layers());
}

RunKind run_kind_of(const TrainingJob& job) {
  constexpr std::int64_t kLongContextTokens = 32'768;
  if (job.model.experts > 0) return RunKind::moe;
  return job.sequence_tokens >= kLongContextTokens ? RunKind::long_context : RunKind::dense;
}

const ModelCosts& PricedModel::costs_of(const Layout& layout) {
  const Placement placement(cluster, layout);
  return costs_.get({as_layers_see(layout), placement}, [&] {
    const UnitPricer pricer(cluster, network, work.settings.framework, layout);
    ModelCosts costs{placement};
    for (const Unit& unit : work.units.distinct) {
      costs.units.push_back(pricer.cost_of(record_unit(work.shape_of(layout), unit)));
      costs.unit_seconds.push_back(costs.units.back().seconds(/*recomputed=*/0));
    }
    for (const UnitId id : work.units.order) {
      costs.total_seconds.add(costs.unit_seconds[id]);
      costs.dense.add(costs.units[id].sizes.dense);
      costs.experts.add(costs.units[id].sizes.experts);
    }
    return costs;
  });
}

}  // namespace twinrank::simulate
