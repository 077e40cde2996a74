// Training steps that other people timed, from Korthikanti et al. (arXiv:2205.05198; Table 5 as
// Calculon's validation gives it, and Figure 1) and from NVIDIA/Megatron-LM's README at d98e8a6.
// No constant was fitted to them.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {
namespace {

struct GptSizes {
  std::int64_t layers, hidden, heads;
};

Candidate best_step(GptSizes sizes, std::int64_t vocabulary, std::int64_t tokens,
                    std::int64_t batch, const char* cluster, const std::string& layout) {
  Model model = data::load_model("gpt3-175b");
  model.layers = sizes.layers;
  model.hidden = sizes.hidden;
  model.heads = model.kv_heads = sizes.heads;
  model.head_dim = sizes.hidden / sizes.heads;
  model.intermediate = 4 * sizes.hidden;
  model.vocabulary = vocabulary;
  model.learned_positions = tokens;
  return plan_training({model, tokens, batch * tokens, layout}, {{{data::find_cluster(cluster)}}})
      .candidates.front();
}

struct A100Run {
  Candidate step(const char* recompute, int sequence_parallel) const {
    return best_step(
        sizes, 51'200, 2048, batch, "dgx-a100",
        fmt::format("tp=8,cp=1,dp=1,attention=unfused,{},recompute={},sequence_parallel={}", layout,
                    recompute, sequence_parallel));
  }

  GptSizes sizes;
  std::int64_t batch;
  const char* layout;
  /// With full recomputation, and with selective recomputation and sequence parallelism.
  std::array<double, 2> seconds;
  /// With neither, and with both.
  std::array<double, 2> activation_gibibytes;
};

constexpr std::array<A100Run, 4> kA100Runs = {{
    {{48, 6144, 64}, 4, "pp=1,interleave=1,micro_batch=4", {1.42, 1.10}, {59.25, 9.56}},
    {{105, 20'480, 128}, 280, "pp=35,interleave=3,micro_batch=1", {49.05, 37.83}, {114.02, 23.08}},
    {{96, 12'288, 96}, 64, "pp=8,interleave=3,micro_batch=1", {18.13, 13.75}, {66.84, 12.35}},
    {{128, 25'600, 160}, 512, "pp=64,interleave=1,micro_batch=1", {94.42, 71.49}, {131.25, 26.56}},
}};

TEST(PublishedSteps, OnA100s) {
  double mean = 0;
  for (const A100Run& run : kA100Runs) {
    for (const int both : {0, 1}) {
      const double error = std::abs(
          (run.step(both == 1 ? "selective" : "full", both).seconds / run.seconds.at(both)) - 1);
      EXPECT_LE(error, 0.07) << run.layout;
      mean += error / 8;
    }
  }
  EXPECT_LE(mean, 0.04);
}

TEST(PublishedSteps, HaveTheirActivations) {
  for (const A100Run& run : kA100Runs) {
    for (const int both : {0, 1}) {
      const std::vector<Part> parts = run.step(both == 1 ? "selective" : "none", both).memory_parts;
      const double bytes = std::ranges::find(parts, "activations", &Part::name)->amount;
      EXPECT_NEAR(bytes / 0x1p30 / run.activation_gibibytes.at(both), 1, 0.03) << run.layout;
    }
  }
}

// Their micro-batches and interleaving are not given, so the search chooses. Nor is it said whether
// their rates count the masked half of attention, so both readings are checked. These runs are
// older and slower than those of the fit, and the limits are the errors that docs/planner-model.md
// reports.
TEST(PublishedSteps, OnH100s) {
  struct Run {
    GptSizes sizes;
    int tp, pp, batch;
    double teraflops;
  };
  for (const auto& [sizes, tp, pp, batch, teraflops] : {Run{{24, 2048, 16}, 1, 1, 192, 408.8},
                                                        {{32, 6144, 48}, 4, 1, 192, 489.1},
                                                        {{84, 8192, 64}, 8, 2, 384, 419.7},
                                                        {{96, 12'288, 96}, 8, 6, 1152, 432.8},
                                                        {{112, 18'432, 144}, 8, 16, 3072, 459.9}}) {
    const Candidate step = best_step(
        sizes, 131'072, 4096, batch, "dgx-h100",
        fmt::format("tp={},pp={},cp=1,dp=48,sequence_parallel=1,tp_overlap=1,sharding=optimizer",
                    tp, pp));
    const double useful = step.flops_per_second.value_or(0);
    const double masked = 6.0 * 4096 * 4096 * batch *
                          static_cast<double>(sizes.layers * sizes.hidden) / step.seconds /
                          step.gpus;
    EXPECT_NEAR(useful / 1e12 / teraflops, 1, 0.17) << sizes.layers;
    EXPECT_NEAR((useful + masked) / 1e12 / teraflops, 1, 0.23) << sizes.layers;
  }
}

TEST(PublishedModels, HaveTheirParameters) {
  const Named<std::int64_t> published = {{"gpt2", 124'439'808},
                                         {"gpt3-175b", 174'604'259'328},
                                         {"llama-2-7b", 6'738'415'616},
                                         {"llama-3-8b", 8'030'261'248},
                                         {"llama-3-70b", 70'553'706'496},
                                         {"llama-3-405b", 405'853'388'800},
                                         {"mistral-7b", 7'241'732'096},
                                         {"mixtral-8x7b", 46'702'792'704},
                                         {"mixtral-8x22b", 140'620'634'112},
                                         {"qwen1.5-moe-a2.7b", 14'315'784'192},
                                         {"qwen2.5-7b", 7'615'616'512},
                                         {"qwen2.5-72b", 72'706'203'648},
                                         {"qwen3-8b", 8'190'735'360},
                                         {"qwen3-30b-a3b", 30'532'122'624},
                                         {"qwen3-235b-a22b", 235'093'634'560},
                                         {"qwen3-32b", 32'762'123'264},
                                         {"qwen3-next-80b-a3b", 79'674'391'296},
                                         {"deepseek-v3", 671'026'404'352},
                                         {"kimi-k2", 1'026'408'209'408},
                                         {"gpt-oss-20b", 20'914'757'184},
                                         {"gpt-oss-120b", 116'829'156'672},
                                         {"llama-4-scout", 107'769'861'120},
                                         {"llama-4-maverick", 400'711'848'960},
                                         {"gemma-3-27b", 27'009'346'304},
                                         {"glm-4.5", 352'797'814'784},
                                         {"nemotron-3-nano", 31'577'937'344}};
  for (const Model& model : data::built_in_models()) {
    EXPECT_EQ(parameter_count(model), published.at(model.name)) << model.name;
  }
}

}  // namespace
}  // namespace twinrank::simulate
