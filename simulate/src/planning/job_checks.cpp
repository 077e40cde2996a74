#include "planning/job_checks.h"

#include <algorithm>

#include "twinrank/core/internal/architecture.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::in_quotes;
using internal::refuse;

// These limits keep every count of parameters and elements within 64 bits.
constexpr std::int64_t kMostHeads = 4096;
constexpr std::int64_t kMostHeadDim = 4096;
constexpr std::int64_t kMostWidth = 1 << 20;

void check_size(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) refuse("{} is {}; use {} to {}", name, value, least, most);
}

void check_multiple(std::int64_t many, const char* many_name, std::int64_t few,
                    const char* few_name) {
  if (many % few == 0) return;
  refuse("the model has {} {} and {} {}; make the first a multiple of the second", many, many_name,
         few, few_name);
}

void check_sizes(const internal::SelfAttention& attention) {
  check_size("the count of heads", attention.heads, 1, kMostHeads);
  check_size("the count of key heads", attention.kv_heads, 1, attention.heads);
  check_size("a head's size", attention.head_dim, 1, kMostHeadDim);
  check_size("the sliding window", attention.sliding_window, 0, std::int64_t{1} << 40);
  check_multiple(attention.heads, "attention heads", attention.kv_heads, "key-value heads");
}

void check_sizes(const internal::LatentAttention& attention) {
  check_size("the count of heads", attention.heads, 1, kMostHeads);
  check_size("q_lora_rank", attention.q_lora_rank, 0, kMostWidth / 16);
  check_size("kv_lora_rank", attention.kv_lora_rank, 1, kMostWidth / 16);
  check_size("a head's size", attention.nope_dim + attention.rope_dim, 1, kMostHeadDim);
  check_size("v_head_dim", attention.value_dim, 1, kMostHeadDim);
}

void check_sizes(const internal::Mamba2& mamba) {
  check_size("the count of Mamba heads", mamba.heads, 1, kMostHeads);
  check_size("a Mamba head's size", mamba.head_dim, 1, kMostHeadDim);
  check_size("the count of Mamba groups", mamba.groups, 1, mamba.heads);
  check_size("the state's size", mamba.state, 1, kMostHeadDim);
  check_size("the convolution's width", mamba.conv_kernel, 1, 64);
  check_size("the scan's chunk", mamba.chunk, 1, kMostHeadDim);
}

void check_sizes(const internal::GatedDeltaNet& net) {
  check_size("the count of linear attention's value heads", net.value_heads, 1, kMostHeads);
  check_size("the count of linear attention's key heads", net.key_heads, 1, net.value_heads);
  check_size("the size of linear attention's keys", net.key_dim, 1, kMostHeadDim);
  check_size("the size of linear attention's values", net.value_dim, 1, kMostHeadDim);
  check_size("the convolution's width", net.conv_kernel, 1, 64);
}

void check_sizes(const internal::Mlp& mlp) {
  check_size("the MLP's size", mlp.intermediate, 1, kMostWidth);
}

void check_sizes(const internal::Moe& moe) {
  check_size("the count of experts", moe.experts, 1, 1024);
  check_size("the count of groups of experts", moe.groups, 1, moe.experts);
  check_multiple(moe.experts, "experts", moe.groups, "groups of experts");
  check_size("the groups for each token", moe.top_groups, 1, moe.groups);
  check_size("the experts for each token", moe.top_k, 1, moe.experts / moe.groups * moe.top_groups);
  check_size("an expert's size", moe.expert.intermediate, 1, kMostWidth / 8);
  check_size("the shared expert's size", moe.shared.intermediate, 0, kMostWidth);
  check_size("the experts' latent size", moe.latent, 0, kMostWidth / 4);
}

void check_batch(const TrainingJob& job) {
  constexpr std::int64_t kMostTokens = 1 << 26;
  constexpr std::int64_t kMostSequences = 1 << 22;
  if (job.sequence_tokens < 1 || job.sequence_tokens > kMostTokens) {
    refuse("a sequence has {} tokens; use 1 to {}", job.sequence_tokens, kMostTokens);
  }
  const std::int64_t sequences = job.tokens_per_step / job.sequence_tokens;
  if (job.tokens_per_step % job.sequence_tokens != 0 || sequences < 1 ||
      sequences > kMostSequences) {
    refuse(
        "a step has {} tokens, but must have a whole number of sequences of {} tokens, and at most "
        "{} sequences; try {} tokens",
        job.tokens_per_step, job.sequence_tokens, kMostSequences,
        std::clamp<std::int64_t>(sequences, 1, kMostSequences) * job.sequence_tokens);
  }
}

/// One rank stands for all of a stage's, so all must be alike.
void require_alike(const Cluster& cluster) {
  const auto refuse_if = [&](bool is_set, const char* key) {
    if (!is_set) return;
    refuse(
        "cluster {} sets {}, which a plan cannot model; leave it out, and try it with `estimate` "
        "or `sweep`",
        in_quotes(cluster.name), key);
  };
  refuse_if(cluster.jitter > 0, "jitter");
  refuse_if(!cluster.slow_parts.empty(), "slow parts");
  refuse_if(cluster.placement != RankOrder::packed, "placement");
  refuse_if(cluster.ranks_per_node % cluster.gpus_per_node != 0, "ranks_per_node");
}

// The tensor cores that have FP4 are also those that have MXFP8's block scales.
void require_precision(const Cluster& cluster, Recipe precision) {
  const bool has_fp8 = cluster.gpu.architecture != "Ampere";
  if (precision == Recipe::bf16 || cluster.extension->fp4_speedup > 1 ||
      (precision == Recipe::fp8 && has_fp8)) {
    return;
  }
  refuse("the {} of cluster {} has no tensor cores for {}; use {}, or plan that cluster apart",
         in_quotes(cluster.gpu.name), in_quotes(cluster.name), name_of(precision),
         has_fp8 ? "fp8 or bf16" : "bf16");
}

void check_run(const TrainingJob& job, const TrainingSettings& settings) {
  if (settings.total_tokens && *settings.total_tokens < static_cast<double>(job.tokens_per_step)) {
    refuse("the run has {:g} tokens, which is less than a step; add a suffix, as in 300B or 14T",
           *settings.total_tokens);
  }
  if (!settings.total_tokens && (settings.deadline_seconds || settings.mtbf_seconds)) {
    refuse("{} needs the length of the run; give the total tokens too",
           settings.deadline_seconds ? "a deadline" : "an MTBF");
  }
  if (settings.routing_skew > 0 && !settings.logged_expert_tokens.empty())
    refuse("a skew and a log both give the routing; leave one out");
}

}  // namespace

void check_model(const Model& model) {
  constexpr std::int64_t kMostLayers = 4096;
  internal::with_error_context("model " + in_quotes(model.name), [&] {
    check_size("the count of layers", model.layers, 1, kMostLayers);
    check_size("the hidden size", model.hidden, 1, kMostWidth / 4);
    check_size("the vocabulary", model.vocabulary, 1, 16 * kMostWidth);
    check_size("the count of positions", model.learned_positions, 0, 1024 * kMostWidth);
    check_size("the count of experts", model.experts, 0, 1024);
    const std::int64_t listed = model.experts > 0 ? model.layers : 0;
    check_size("the list of layers with experts", std::ssize(model.has_experts), listed, listed);
    const internal::Architecture architecture = internal::architecture_of(model);
    for (const auto* layers : {&architecture.layers, &architecture.mtp_layers}) {
      for (const internal::Layer& layer : *layers) {
        for (const internal::Block& block : layer)
          std::visit([](const auto& kind) { check_sizes(kind); }, block);
      }
    }
  });
}

void check_training(const TrainingJob& job, const PlanOptions& options,
                    const TrainingSettings& settings) {
  check_model(job.model);
  check_batch(job);
  check_run(job, settings);
  if (job.most_gpus < 1 || job.layouts_per_count < 1)
    refuse("the search may keep no GPU or no layout; allow 1 or more");
  for (const Offer& offer : options.offers) {
    require_alike(offer.cluster);
    require_precision(offer.cluster, settings.precision);
  }
}

}  // namespace twinrank::simulate
