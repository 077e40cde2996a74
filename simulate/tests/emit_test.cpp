// The text of `launch_arguments`. apps/python/tests/test_emit_parsers.py feeds it to the
// frameworks' own parsers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "planning/layout.h"
#include "twinrank/core/error.h"
#include "twinrank/core/internal/architecture.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/training.h"

namespace twinrank::simulate::emit_test {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

/// A step of 64 sequences of 4,096 tokens.
struct Request {
  std::string text_for(std::string_view framework) const {
    Candidate candidate{.gpus = layout.gpus(),
                        .layout = to_parameters(layout),
                        .fits_in_memory = true,
                        .meets_budget = true};
    if (!stages.empty()) candidate.layout.set("stages", stages);
    const TrainingJob job{.model = model, .sequence_tokens = 4096, .tokens_per_step = 262'144};
    return launch_arguments(job, training, candidate, framework);
  }

  Layout layout;
  std::vector<std::int64_t> stages;
  Model model = data::load_model("llama-3-8b");
  TrainingOptions training;
};

auto has_argument(const std::string& line) { return HasSubstr("\n" + line + " \\\n"); }
auto names_gap(const std::string& what) { return HasSubstr("\n# Cannot express " + what); }

TEST(Emit, CommentsComeFirstAndEveryArgumentButTheLastContinues) {
  for (const std::string_view framework : {"megatron", "torchtitan"}) {
    std::istringstream text(Request{.layout = {.tp = 2, .dp = 4}}.text_for(framework));
    std::string kinds;
    for (std::string line; std::getline(text, line);) {
      const char argument = line.ends_with(" \\") ? 'a' : 'z';
      kinds += line.starts_with("# ") && line.ends_with('.') ? '#' : argument;
    }
    EXPECT_THAT(kinds, testing::MatchesRegex("#+a+z")) << framework;
  }
}

TEST(Emit, MegatronGetsTheLayoutAndThePrecision) {
  Request request{
      .layout = {.tp = 2, .pp = 4, .dp = 2, .interleave = 2, .sharding = Sharding::optimizer}};
  request.training.precision("fp8").total_tokens((262'144.0 * 1000) + 1);
  EXPECT_THAT(request.text_for("megatron"),
              AllOf(StartsWith("# 'llama-3-8b' on 16 GPUs."), Not(names_gap("")),
                    has_argument("--tensor-model-parallel-size 2"),
                    has_argument("--num-virtual-stages-per-pipeline-rank 2"),
                    has_argument("--global-batch-size 64"), has_argument("--train-iters 1001"),
                    has_argument("--fp8-recipe tensorwise"), has_argument("--fp8-param-gather")));
}

TEST(Emit, UnevenChunksMayBeEmptyAtTheEnds) {
  const Request request{.layout = {.pp = 4}, .stages = {0, 16, 16, 0}};
  EXPECT_THAT(request.text_for("megatron"),
              has_argument("--pipeline-model-parallel-layout 'E|t*16|t*16|L'"));
  EXPECT_THAT(request.text_for("torchtitan"),
              AllOf(HasSubstr(" tok_embeddings layers.0,"), HasSubstr(",layers.15 layers.16,"),
                    HasSubstr(",layers.31 norm,lm_head \\\n")));
}

TEST(Emit, AHybridPatternHoldsTheChunksAndMultiTokenPrediction) {
  const internal::Layer mamba{internal::Mamba2{8, 64, 1, 128, 4, 128, true}};
  const internal::Layer attention{internal::SelfAttention{8, 8, 64}};
  const internal::Layer mlp{internal::Mlp{2048}};
  const Model model = internal::model_of({.hidden = 512,
                                          .vocabulary = 1024,
                                          .layers = {mamba, mlp, attention, mlp},
                                          .mtp_layers = {{attention[0], mlp[0]}}});
  const Request request{.layout = {.pp = 2}, .stages = {3, 1}, .model = model};
  EXPECT_THAT(request.text_for("megatron"),
              AllOf(HasSubstr("pretrain_hybrid.py"), Not(names_gap("")),
                    has_argument("--hybrid-layer-pattern 'M-*|-/*-'")));
}

TEST(Emit, NamesThePartsOfAModelThatMegatronLacks) {
  const internal::Layer narrow{internal::SelfAttention{8, 8, 64, 0, 1024}, internal::Mlp{2048}};
  const internal::Layer wide{internal::SelfAttention{8, 8, 64}, internal::Mlp{4096}};
  const Model model = internal::model_of(
      {.hidden = 512, .vocabulary = 1024, .post_norm = true, .layers = {narrow, wide}});
  EXPECT_THAT(Request{.model = model}.text_for("megatron"),
              AllOf(names_gap("chunked attention"), names_gap("the norm after each block"),
                    names_gap("blocks of one kind that differ")));
}

TEST(Emit, LeavesOutWhatMegatronWouldRefuseAndSaysSo) {
  Request request{.layout = {.pp = 2, .dp = 8, .ep = 8, .ep_overlap = true},
                  .model = data::load_model("mixtral-8x7b")};
  request.training.optimizer_state("bf16");
  EXPECT_THAT(request.text_for("megatron"),
              AllOf(names_gap("ep_overlap=1 in a pipeline without interleaving"),
                    Not(HasSubstr("--overlap-moe")), names_gap("bf16 optimizer state"),
                    Not(HasSubstr("--exp-avg-dtype"))));
}

TEST(Emit, TorchtitanPicksARecipeBySizesAndPrecision) {
  Request request{
      .layout = {.dp = 8, .recompute = Recompute::selective, .sharding = Sharding::parameters}};
  request.model.name = "config.json";
  request.training.framework("torchtitan").precision("mxfp8");
  EXPECT_THAT(request.text_for("torchtitan"),
              AllOf(has_argument("--config llama3_8b_mxfp8"), Not(names_gap("")),
                    EndsWith("\nactivation-checkpoint:selective\n")));
  request.model.layers = 16;
  EXPECT_THAT(request.text_for("torchtitan"),
              AllOf(HasSubstr("# Supply --module and --config"), names_gap("mxfp8")));
}

TEST(Emit, TorchtitanReplicasHoldEveryExpert) {
  const Request request{.layout = {.dp = 16, .ep = 8}, .model = data::load_model("qwen3-30b-a3b")};
  EXPECT_THAT(request.text_for("torchtitan"),
              AllOf(has_argument("--parallelism.data_parallel_replicate_degree 2"),
                    has_argument("--parallelism.data_parallel_shard_degree 8"),
                    names_gap("sharding=none")));
}

TEST(Emit, SaysIfThePlanWasPricedForAnotherFramework) {
  EXPECT_THAT(Request{}.text_for("torchtitan"), HasSubstr("priced for 'megatron'"));
  EXPECT_THAT(Request{}.text_for("megatron"), Not(HasSubstr("priced for")));
}

TEST(Emit, NamesStayInsideTheirComments) {
  Request request;
  request.model.name = "a\n--b \\";
  request.model.unmodelled = {"c\r\n--d \\"};
  request.training.framework_file("e\n--f \\", "base = \"megatron\"\n");
  const std::string text = request.text_for("megatron");
  EXPECT_THAT(text, AllOf(HasSubstr(R"('a\x0a--b \')"), HasSubstr(R"('c\x0d\x0a--d \')"),
                          HasSubstr(R"('e\x0a--f \')")));
}

TEST(Emit, RefusesAnUnknownFrameworkAndALayoutOfAnotherModel) {
  EXPECT_THAT([] { Request{}.text_for("megatorn"); },
              ThrowsMessage<InputError>(HasSubstr("did you mean 'megatron'?")));
  const Request request{.layout = {.pp = 2}, .stages = {40, 39}};
  EXPECT_THAT([&] { request.text_for("megatron"); },
              ThrowsMessage<InputError>(HasSubstr("places 79 layers, but the model has 32")));
}

}  // namespace
}  // namespace twinrank::simulate::emit_test
