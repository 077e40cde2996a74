// What each precision, sharding, kind of layer and overlap does to one step's time and memory.

#include <fmt/format.h>

#include <numeric>

#include "cost/prices/deepep.h"
#include "support/arrays.h"
#include "twinrank/core/internal/architecture.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/training.h"

namespace twinrank::simulate {
namespace {

struct StepOf {
  /// `pins` override those of a plain run on one GPU.
  StepOf(const Model& model, std::int64_t tokens, const Named<std::string>& pins,
         const TrainingOptions& training = {}, const char* cluster = "dgx-h100") {
    Named<std::string> all = pins;
    all.insert({{"tp", "1"},
                {"cp", "1"},
                {"pp", "1"},
                {"dp", "1"},
                {"ep", "1"},
                {"micro_batch", "1"},
                {"interleave", "1"},
                {"sharding", "optimizer"},
                {"recompute", "none"},
                {"cuda_graphs", "1"}});
    TrainingJob job{model, tokens, tokens * 64};
    for (const auto& [key, value] : all) job.layout += fmt::format("{}={},", key, value);
    candidate =
        plan_training_run(job, {{{data::find_cluster(cluster)}}}, training).candidates.front();
  }
  StepOf(const char* model, std::int64_t tokens, const Named<std::string>& pins,
         const TrainingOptions& training = {}, const char* cluster = "dgx-h100")
      : StepOf(data::load_model(model), tokens, pins, training, cluster) {}

  double seconds(std::string_view part) const {
    return std::ranges::find(candidate.time_parts, part, &Part::name)->amount;
  }
  double bytes(std::string_view part) const {
    return std::ranges::find(candidate.memory_parts, part, &Part::name)->amount;
  }
  double state_bytes() const { return bytes("weights") + bytes("gradients") + bytes("optimizer"); }
  double model_flops() const {
    return candidate.flops_per_second.value_or(0) * candidate.seconds * candidate.gpus;
  }

  Candidate candidate;
};

constexpr double kLlama8b = 8'030'261'248;

TEST(StepMemory, ShardsItsState) {
  const auto bytes_a_parameter = [](Named<std::string> pins, const TrainingOptions& training = {}) {
    pins.insert({{"cp", "2"}, {"dp", "4"}});
    return StepOf("llama-3-8b", 512, pins, training).state_bytes() / kLlama8b;
  };
  EXPECT_DOUBLE_EQ(bytes_a_parameter({{"sharding", "none"}}), 2 + 4 + 12);
  EXPECT_DOUBLE_EQ(bytes_a_parameter({}), 2 + 4 + (12.0 / 8));
  EXPECT_DOUBLE_EQ(bytes_a_parameter({{"sharding", "gradients"}}), 2 + (16.0 / 8));
  EXPECT_DOUBLE_EQ(bytes_a_parameter({{"sharding", "parameters"}}), 18.0 / 8);
  EXPECT_DOUBLE_EQ(bytes_a_parameter({{"sharding", "hybrid"}, {"dp_replicate", "2"}}), 18.0 / 4);
  EXPECT_DOUBLE_EQ(bytes_a_parameter({}, TrainingOptions().optimizer_state("bf16")), 6 + (8.0 / 8));
  EXPECT_DOUBLE_EQ(
      bytes_a_parameter({{"sharding", "parameters"}}, TrainingOptions().framework("torchtitan")),
      16.0 / 8);
}

TEST(StepMemory, UnderLoraHasStateOnlyForTheAdapters) {
  // PEFT trains 41,943,040 parameters at rank 16 on all linear layers of this model.
  constexpr double kAdapters = 41'943'040;
  const StepOf lora("llama-3-8b", 4096, {}, TrainingOptions().lora_rank(16));
  EXPECT_DOUBLE_EQ(lora.state_bytes(), (2 * kLlama8b) + (18 * kAdapters));
  // Frozen weights save one GEMM of three.
  EXPECT_NEAR(lora.model_flops() / StepOf("llama-3-8b", 4096, {}).model_flops(), 0.69, 0.01);
}

TEST(StepMemory, FallsWithEachModuleAndLayerThatIsRecomputed) {
  const auto expect_trade = [](const char* key, const char* kind,
                               const std::vector<std::string>& values) {
    StepOf last("deepseek-v3", 4096, {});
    for (const std::string& value : values) {
      const StepOf next("deepseek-v3", 4096, {{"recompute", kind}, {key, value}});
      EXPECT_LT(next.bytes("activations"), last.bytes("activations")) << value;
      EXPECT_GT(next.seconds("recomputation"), last.seconds("recomputation")) << value;
      EXPECT_DOUBLE_EQ(next.model_flops(), last.model_flops());
      last = next;
    }
  };
  expect_trade("recompute_modules", "modules",
               {"layernorm", "layernorm+moe_act", "layernorm+moe_act+mla_up_proj",
                "layernorm+moe_act+mla_up_proj+mlp", "layernorm+moe_act+mla_up_proj+mlp+moe"});
  expect_trade("recompute_layers", "layers", {"1", "4", "61"});
}

TEST(StepMemory, IsThatOfTheFullestStageUnderEverySchedule) {
  const auto activations = [](const char* schedule, const char* interleave, const char* stages,
                              const char* recompute) {
    return StepOf("llama-3-8b", 8192,
                  {{"pp", "4"},
                   {"schedule", schedule},
                   {"interleave", interleave},
                   {"stages", stages},
                   {"recompute", recompute}})
        .bytes("activations");
  };
  const double layer = activations("1f1b", "1", "8:8:8:8", "none") / 32;
  // At the foot of the V, a stage holds five micro-batches of its first chunk and four of its
  // second.
  EXPECT_GE(activations("dualpipev", "2", "2:1:1:1:9:9:9:0", "none"), (5 + (4 * 9)) * layer);
  // The last stage has recomputed four micro-batches whose weights' gradients are still to come.
  EXPECT_GE(activations("zero-bubble", "1", "8:8:8:8", "full"), 32 * layer);
}

TEST(StepMemory, UnderPerOpCheckpointingHasEverySecondMatmul) {
  // A layer's input, and the outputs of q, v, attention, the gate and the down projection.
  constexpr double kWidth = 4096 + 4096 + 1024 + 4096 + 14'336 + 4096;
  const TrainingOptions torchtitan = TrainingOptions().framework("torchtitan");
  const auto activations = [&](const char* recompute) {
    return StepOf("llama-3-8b", 1024, {{"recompute", recompute}}, torchtitan).bytes("activations");
  };
  EXPECT_NEAR(activations("selective") - activations("full"), 32 * 1024 * 2 * (kWidth - 4096), 1);
}

TEST(StepTime, CountsSixFlopsForEachWeightAndHalfOfAttention) {
  constexpr double kTokens = 8192;
  const double matrices = kLlama8b - (128'256.0 * 4096) - (65 * 4096);
  const double per_token = (6 * matrices) + (6 * 32 * 4096 * kTokens);
  for (const char* tp : {"1", "4"}) {
    EXPECT_NEAR(StepOf("llama-3-8b", 8192, {{"tp", tp}}).model_flops() / (64 * kTokens * per_token),
                1, 1e-12);
  }
}

TEST(StepTime, FallsWithThePrecision) {
  const auto step = [](const char* precision) {
    return StepOf("llama-3-70b", 8192, {{"tp", "4"}, {"pp", "4"}},
                  TrainingOptions().precision(precision), "dgx-b200");
  };
  for (const auto& [lower, higher] :
       {std::pair("fp8", "bf16"), {"mxfp8", "bf16"}, {"nvfp4", "fp8"}}) {
    EXPECT_LT(step(lower).seconds("compute"), 0.9 * step(higher).seconds("compute"));
    // Attention and the casts do not shrink.
    EXPECT_GT(step(lower).seconds("compute"), 0.45 * step(higher).seconds("compute"));
    EXPECT_LT(step(lower).bytes("activations"), step(higher).bytes("activations"));
  }
  EXPECT_THAT([] { StepOf("gpt2", 64, {}, TrainingOptions().precision("mxfp8")); },
              test::throws_saying<InputError>("H100", "mxfp8", "use fp8"));
  EXPECT_THAT([] { StepOf("gpt2", 64, {}, TrainingOptions().precision("fp8"), "dgx-a100"); },
              test::throws_saying<InputError>("A100", "use bf16"));
}

TEST(StepTime, GrowsLinearlyWithTheSequenceInLocalLayers) {
  const internal::SelfAttention full{.heads = 32, .kv_heads = 8, .head_dim = 128};
  internal::SelfAttention window = full;
  window.sliding_window = 1024;
  internal::SelfAttention chunked = full;
  chunked.chunk = 8192;
  const auto growth = [](const internal::Block& block, const char* cp) {
    const Model model =
        internal::model_of({.hidden = 4096, .vocabulary = 128, .layers = {{block}}});
    return StepOf(model, 1 << 20, {{"cp", cp}}).seconds("compute") /
           StepOf(model, 1 << 18, {{"cp", cp}}).seconds("compute");
  };
  for (const char* cp : {"1", "8"}) {
    EXPECT_GT(growth(full, cp), 14);
    for (const internal::Block& block :
         std::vector<internal::Block>{window, chunked, internal::Mamba2{64, 64, 8, 128, 4, 128},
                                      internal::GatedDeltaNet{16, 32, 128, 128, 4}}) {
      EXPECT_NEAR(growth(block, cp), 4, 0.2) << "block " << block.index() << " with cp=" << cp;
    }
  }
}

TEST(StepTime, HasTheHostsLaunchesOnlyWhereKernelsAreSmall) {
  const auto host_share = [](std::int64_t tokens, const char* graphs) {
    const StepOf step("qwen3-30b-a3b", tokens, {{"cuda_graphs", graphs}});
    return step.seconds("host") / step.candidate.seconds;
  };
  EXPECT_GT(host_share(1024, "0"), 0.3);
  EXPECT_LT(host_share(1024, "1"), 0.01);
  EXPECT_LT(host_share(65'536, "0"), 0.01);
}

TEST(StepTime, HidesCommunicationThatOverlaps) {
  const auto exposed = [](const char* key, const char* overlaps, const char* part) {
    return StepOf("qwen3-235b-a22b", 8192,
                  {{"tp", "2"}, {"pp", "2"}, {"dp", "8"}, {"ep", "16"}, {key, overlaps}})
        .seconds(part);
  };
  for (const auto& [key, part] : {std::pair("tp_overlap", "tensor parallelism"),
                                  {"ep_overlap", "expert parallelism"},
                                  {"dp_overlap", "data parallelism"}}) {
    EXPECT_LT(exposed(key, "1", part), 0.9 * exposed(key, "0", part)) << key;
    EXPECT_GT(exposed(key, "1", part), 0) << key;
  }
}

TEST(StepTime, HidesNothingWithOneMicroBatch) {
  const auto step = [](const char* overlaps) {
    return StepOf("qwen3-30b-a3b", 4096, {{"dp", "64"}, {"ep", "32"}, {"ep_overlap", overlaps}});
  };
  EXPECT_NEAR(step("1").seconds("expert parallelism"), step("0").seconds("expert parallelism"),
              1e-9);
  EXPECT_NEAR(step("1").seconds("pipeline"), 0, 1e-9);
}

TEST(Experts, WaitForTheBusiestRank) {
  const auto step = [](const TrainingOptions& training) {
    return StepOf("mixtral-8x7b", 4096, {{"dp", "8"}, {"ep", "8"}, {"dispatcher", "alltoall"}},
                  training);
  };
  const auto logged = [&](const std::vector<std::int64_t>& counts) {
    return step(
        TrainingOptions().routing_counts(Array::from_integers({DType::int64, {1, 8}}, counts)));
  };
  const StepOf balanced = step({});
  EXPECT_DOUBLE_EQ(logged({5, 5, 5, 5, 5, 5, 5, 5}).candidate.seconds, balanced.candidate.seconds);
  // Rank 6 gets twice its share.
  const StepOf uneven = logged({6, 6, 6, 6, 6, 6, 14, 6});
  EXPECT_NEAR(uneven.seconds("expert parallelism") / balanced.seconds("expert parallelism"), 2,
              0.2);
  EXPECT_GT(uneven.bytes("activations"), 1.5 * balanced.bytes("activations"));
  EXPECT_NEAR(uneven.model_flops() / balanced.model_flops(), 1, 1e-12);
  EXPECT_GT(step(TrainingOptions().routing_skew(0.5)).candidate.seconds,
            1.3 * balanced.candidate.seconds);
  EXPECT_THAT([] { StepOf("gpt2", 64, {}, TrainingOptions().routing_skew(1)); },
              test::throws_saying<InputError>("no experts"));
}

TEST(Experts, AreSplitByEtp) {
  const auto step = [](const char* ep, const char* etp) {
    return StepOf("mixtral-8x7b", 4096, {{"dp", "8"}, {"ep", ep}, {"etp", etp}});
  };
  EXPECT_DOUBLE_EQ(step("2", "4").bytes("weights"), step("8", "1").bytes("weights"));
  EXPECT_GT(step("2", "4").seconds("expert parallelism"),
            step("8", "1").seconds("expert parallelism"));
}

TEST(Experts, ReachFewerNodesUnderGroupLimits) {
  // Two of four experts share one of two nodes in 2 of the 6 cases.
  EXPECT_DOUBLE_EQ(mean_destinations({4, 2}, 2), 2 - (2.0 / 6));
  EXPECT_DOUBLE_EQ(mean_destinations({256, 8, 8, 1}, 8), 1);
  EXPECT_LT(mean_destinations({256, 8, 8, 4}, 8), 4);
  EXPECT_NEAR(mean_destinations({256, 8, 8, 4}, 256), 8, 1e-9);
  EXPECT_NEAR(mean_destinations({256, 8, 8, 4}, 1), 1, 1e-9);
}

TEST(Experts, WaitForAGroupThatLiesAcrossTwoNodes) {
  const auto uses_network = [](int ep, int dp) {
    const TrainingJob job{data::load_model("qwen1.5-moe-a2.7b"), 64, std::int64_t{64} * dp,
                          fmt::format("tp=1,cp=1,pp=1,dp={},ep={}", dp, ep)};
    const std::vector<LinkLoad> links =
        plan_training(job, {{{data::find_cluster("dgx-h100")}}}).candidates.front().links;
    return std::ranges::count(links, "NIC, for expert parallelism", &LinkLoad::name) > 0;
  };
  EXPECT_FALSE(uses_network(6, 6));
  EXPECT_FALSE(uses_network(4, 12));
  EXPECT_TRUE(uses_network(6, 12));
}

TEST(ModelFields, TakePrecedenceOverTheLayersOnceChanged) {
  Model model = data::load_model("gemma-3-27b");
  const auto warnings = [&] {
    return plan_training({model, 64, 64, "gpus=1"}, {{{data::find_cluster("dgx-h100")}}}).warnings;
  };
  EXPECT_THAT(warnings(), testing::Not(testing::Contains(testing::HasSubstr("were changed"))));
  model.layers = 2;
  EXPECT_THAT(warnings(), testing::Contains(testing::HasSubstr("were changed")));
  EXPECT_LT(parameter_count(model), 3e9);
}

}  // namespace
}  // namespace twinrank::simulate
