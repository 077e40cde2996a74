#include <algorithm>

#include "cost/network/rack_placement.h"
#include "planning/choice.h"
#include "planning/survey.h"
#include "planning/sustained.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

void check_model(const Model& model) {
  constexpr std::int64_t kMostLayers = 4096;
  constexpr std::int64_t kMostHeads = 4096;
  constexpr std::int64_t kMostHeadDim = 4096;
  constexpr std::int64_t kMostWidth = 1 << 20;
  const auto within = [](const char* name, std::int64_t value, std::int64_t least,
                         std::int64_t most) {
    if (value < least || value > most) refuse("{} is {}; use {} to {}", name, value, least, most);
  };
  const int for_experts = model.experts > 0 ? 1 : 0;
  within("the count of layers", model.layers, 1, kMostLayers);
  within("the hidden size", model.hidden, 1, kMostWidth / 4);
  within("the count of heads", model.heads, 1, kMostHeads);
  within("the count of key heads", model.kv_heads, 1, model.heads);
  within("a head's size", model.head_dim, 1, kMostHeadDim);
  within("the MLP's size", model.intermediate, 1, kMostWidth);
  within("the vocabulary", model.vocabulary, 1, 16 * kMostWidth);
  within("the count of positions", model.learned_positions, 0, 1024 * kMostWidth);
  within("the count of experts", model.experts, 0, 1024);
  within("the experts for each token", model.top_k, for_experts, model.experts);
  within("an expert's size", model.expert_intermediate, for_experts, kMostWidth / 8);
  within("the shared expert's size", model.shared_intermediate, 0, kMostWidth);
  within("the list of layers with experts", std::ssize(model.has_experts),
         for_experts * model.layers, for_experts * model.layers);
  if (model.heads % model.kv_heads != 0) {
    refuse(
        "the model has {} attention heads and {} key-value heads; make the first a multiple of the "
        "second",
        model.heads, model.kv_heads);
  }
}

void check_job(const TrainingJob& job) {
  constexpr std::int64_t kMostTokens = 1 << 26;
  constexpr std::int64_t kMostSequences = 1 << 22;
  internal::with_error_context("model " + internal::in_quotes(job.model.name),
                               [&] { check_model(job.model); });
  if (job.sequence_tokens < 1 || job.sequence_tokens > kMostTokens) {
    refuse("a sequence has {} tokens; use 1 to {}", job.sequence_tokens, kMostTokens);
  }
  const std::int64_t sequences = job.tokens_per_step / job.sequence_tokens;
  if (job.tokens_per_step % job.sequence_tokens != 0 || sequences < 1 ||
      sequences > kMostSequences) {
    refuse(
        "a step has {} tokens, but must have a whole number of sequences of {}, up to {}; try {} "
        "tokens",
        job.tokens_per_step, job.sequence_tokens, kMostSequences,
        std::clamp<std::int64_t>(sequences, 1, kMostSequences) * job.sequence_tokens);
  }
  if (job.most_gpus < 1 || job.layouts_per_count < 1)
    refuse("the search may keep no GPU or no layout; allow 1 or more");
}

/// A few ranks stand for all, so all must be alike.
void require_alike(const Cluster& cluster) {
  const auto refuse_if = [&](bool is_set, const char* key) {
    if (!is_set) return;
    refuse(
        "cluster {} sets {}, which a plan cannot model; leave it out, and try it with `estimate` "
        "or `sweep`",
        internal::in_quotes(cluster.name), key);
  };
  refuse_if(cluster.jitter > 0, "jitter");
  refuse_if(!cluster.slow_parts.empty(), "slow parts");
  refuse_if(cluster.placement != RankOrder::packed, "placement");
  refuse_if(cluster.ranks_per_node % cluster.gpus_per_node != 0, "ranks_per_node");
}

std::vector<std::string> warnings_for(const TrainingJob& job) {
  const Model& model = job.model;
  std::vector<std::string> warnings = model.unmodelled;
  if (model.sliding_window_tokens > 0 && model.sliding_window_tokens < job.sequence_tokens) {
    warnings.push_back(fmt::format(
        "The model's sliding window of {} tokens is not modelled. Attention is priced over the "
        "whole sequence, so times are too long.",
        model.sliding_window_tokens));
  }
  if (model.published_context_tokens > 0 && model.published_context_tokens < job.sequence_tokens) {
    warnings.push_back(fmt::format(
        "The model is published with a context of {} tokens, but this plan uses longer sequences.",
        model.published_context_tokens));
  }
  return warnings;
}

std::vector<std::string> assumptions_for(const Model& model) {
  std::vector<std::string> assumptions = {
      "Weights and activations have 16 bits. Gradients are summed in float32, and Adam keeps 12 "
      "bytes a parameter.",
      "Every sequence is full, under one causal mask. Loading data, checkpoints and failures take "
      "no time.",
      "From neighbours outwards, ranks count along tp, cp, dp and pp. The traffic of one does not "
      "slow another's.",
      "Weights are gathered and gradients summed a layer at a time, beside the next layer's "
      "compute."};
  if (model.experts > 0) {
    assumptions.emplace_back(
        "Routing is uniform and drops no token, and tp does not split an expert. Real routing is "
        "less even, and slower.");
  }
  return assumptions;
}

}  // namespace

Plan plan_training(const TrainingJob& job, const PlanOptions& options) {
  check_options(options);
  check_job(job);
  for (const Offer& offer : options.offers) require_alike(offer.cluster);
  Survey survey(job, options);
  survey.search_usual_counts();
  survey.search_below_the_answers();
  Plan plan{.answers = {{}},
            .assumptions = assumptions_for(job.model),
            .warnings = warnings_for(job),
            .accuracy = {kStepAccuracy}};
  survey.fill(plan);
  choose(plan, options,
         {std::bind_front(&Survey::seconds_on, &survey),
          std::bind_front(&Survey::timeline_of, &survey)});
  const Candidate& best = plan.candidates[plan.answers.front().best];
  const Cluster& cluster = options.offers[best.offer].cluster;
  if (const auto note =
          idle_gpus_note(cluster, best.gpus, nodes_per_rack(cluster, to_layout(best.layout)))) {
    plan.warnings.push_back(*note + ". The count of GPUs and the cost leave the idle GPUs out.");
  }
  return plan;
}

}  // namespace twinrank::simulate
