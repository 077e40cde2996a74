// End-to-end tests of `twinrank plan`, which searches for a model's GPU count and parallel layout,
// and of `twinrank sweep`, which estimates one algorithm over many sizes.

#include "command_fixture.h"
#include "twinrank/data/text_file.h"

namespace twinrank::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// A plan that is small enough to search quickly. `rest` has the model and any further flags.
std::string plan_for(const std::string& rest) {
  return "plan --cluster dgx-h100 --seq 8K --tokens-per-step 64K --max-gpus 16 " + rest;
}

TEST_F(Command, APrintedLayoutPassedToLayoutGivesTheSameResult) {
  const nlohmann::json best = json_of(plan_for("mixtral-8x7b")).at("layouts").at(0);
  EXPECT_EQ(best.at("gpus"), 16);
  const nlohmann::json pinned =
      json_of(plan_for("mixtral-8x7b --layout " + best.at("layout").get<std::string>()));
  EXPECT_EQ(pinned.at("layouts"), nlohmann::json::array({best}));
  // `stages` gives each pipeline stage's number of layers, so three entries imply pp=3.
  EXPECT_EQ(json_of(plan_for("llama-3-8b --layout tp=1 cp=1 dp=1 stages=10:12:10"))
                .at("layouts")
                .at(0)
                .at("pp"),
            3);
}

TEST_F(Command, SaysWhetherMemoryOrTimeIsTheLimit) {
  EXPECT_THAT(twinrank(plan_for("llama-3-405b")).out,
              AllOf(HasSubstr("memory is the limit"), HasSubstr("closest is 16 H100 GPUs")));
  EXPECT_THAT(twinrank(plan_for("llama-3-8b --step-budget 1ms")).out,
              AllOf(HasSubstr("time is the limit"), HasSubstr("closest is 16 H100 GPUs")));
  EXPECT_EQ(json_of(plan_for("llama-3-405b")).at("feasible"), false);
  EXPECT_THAT(twinrank(plan_for("mistral-7b")).out,
              HasSubstr("closest smaller count, nothing fits"));
}

TEST_F(Command, PlansAWholeRun) {
  const std::string run = "llama-3-8b --layout gpus=16 --price 2 --total-tokens 1.5B";
  const nlohmann::json best = json_of(plan_for(run)).at("layouts").at(0);
  const double step_seconds = best.at("step_time_us").get<double>() / 1e6;
  // 1.5 x 10^9 tokens take 22,889 steps of 65,536.
  EXPECT_DOUBLE_EQ(best.at("run_time_us"), 22'889 * step_seconds * 1e6);
  EXPECT_NEAR(best.at("run_cost"), 22'889 * step_seconds / 3600 * 16 * 2, 1e-9);
  EXPECT_DOUBLE_EQ(best.at("tokens_per_second_per_gpu"), 65'536 / step_seconds / 16);
  EXPECT_DOUBLE_EQ(best.at("mfu"), best.at("gpu_flops_per_second").get<double>() / 989e12);
  const nlohmann::json failing = json_of(plan_for(run + " --mtbf 2h")).at("layouts").at(0);
  EXPECT_NEAR(
      failing.at("run_time_us").get<double>() - best.at("run_time_us").get<double>(),
      failing.at("run_checkpoints_us").get<double>() + failing.at("run_lost_us").get<double>(), 1);
  EXPECT_GT(failing.at("run_cost"), 1.1 * best.at("run_cost").get<double>());
  EXPECT_THAT(twinrank(plan_for(run + " --deadline 1h")).out,
              HasSubstr("Nothing meets the deadline of 60 minutes"));
}

TEST_F(Command, OpensAPlanWithWhatABuyerSigns) {
  EXPECT_THAT(
      twinrank("plan llama-3-70b --cluster gb200-nvl72,dgx-h100 --price 3,3 --seq 8K "
               "--tokens-per-step 4M "
               "--layout gpus=256,tp=4,cp=1 --total-tokens 1T --mtbf 50000h")
          .out,
      AllOf(HasSubstr("256 GB200 GPUs of gb200-nvl72 train llama-3-70b on 1 trillion tokens in"),
            HasSubstr("64 nodes of gb200-nvl72, in 4 racks"),
            testing::ContainsRegex("Total cost +[0-9,]+ .likely"), HasSubstr("one every 8.14 days"),
            testing::ContainsRegex(
                "on dgx-h100, 256 GPUs take [0-9.]+ days, and cost [0-9]+% more")));
}

TEST_F(Command, EmitsOnlyArgumentsOnStandardOutput) {
  const std::string emitting = plan_for("llama-3-8b --layout tp=2 --emit megatron");
  EXPECT_THAT(twinrank(emitting).out,
              AllOf(testing::StartsWith("# "), HasSubstr("--tensor-model-parallel-size 2")));
  EXPECT_THAT(twinrank(emitting).out, Not(HasSubstr("WARNING")));
  EXPECT_THAT(twinrank(plan_for("llama-3-405b --emit megatron")).out,
              HasSubstr("# WARNING: this layout does not fit"));
  EXPECT_EQ(json_of(emitting).at("arguments"), twinrank(emitting).out);
}

TEST_F(Command, ReadsAFrameworkAndARoutingLog) {
  const auto figure = [&](const std::string& flags, const char* key) {
    return json_of(plan_for("mixtral-8x7b --layout tp=1,cp=1,pp=2,dp=8,ep=8,sharding=optimizer " +
                            flags))
        .at("layouts")
        .at(0)
        .at(key)
        .get<double>();
  };
  data::write_text(path("mine.toml"), "base = 'megatron'\ngradient_bytes = 2\n");
  EXPECT_DOUBLE_EQ(2 * figure("--framework mine.toml", "gradients_bytes"),
                   figure("", "gradients_bytes"));
  expect_refusal(plan_for("gpt2 --framework mine.toml -o mine.toml"), {"framework file"});
  data::write_text(path("log.csv"), "expert,count\n0,9\n1,9\n2,1\n3,1\n");
  EXPECT_GT(figure("--routing log.csv", "step_time_us"), 2 * figure("", "step_time_us"));
}

TEST_F(Command, EscapesNamesInAPlansHtmlAndCsv) {
  // The model's file name, a key of its config, the cluster's name and the GPU's name hold markup.
  data::write_text(
      path("=<i>\"m\".json"),
      R"({"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2, "</script><b>": 1})");
  data::write_text(path("c.toml"), "base = 'dgx-h100'\nname = '@<u>,x'\ngpu.name = '<s>'\n");
  json_of(
      "plan =*.json --cluster c.toml --seq 64 --tokens-per-step 128 --max-gpus 2 -o r.html --csv "
      "r.csv");
  const std::string page = data::read_text(path("r.html"));
  for (const char* tag : {"<i>", "<b>", "<u>", "<s>"}) {
    EXPECT_THAT(page,
                AllOf(Not(HasSubstr(tag)), HasSubstr(std::string("&#60;") + tag[1] + "&#62;")));
  }
  // A spreadsheet would take a cell that starts with = or @ for a formula, so a ' comes first.
  EXPECT_THAT(data::read_text(path("r.csv")), HasSubstr(R"("'=<i>""m""","'@<u>,x",1,)"));
}

TEST_F(Command, RefusesBadInputToPlan) {
  data::write_text(path("config.json"), "{}");
  expect_refusal(plan_for("config.json"), {"config.json", "model_type is missing"});
  expect_refusal(plan_for("gpt2 --price 2,50"), {"2 values for 1 cluster", "decimal point"});
  expect_refusal(plan_for("gpt2 --price 0"), {"above 0"});
  expect_refusal(plan_for("gpt2 --reserve 1TB"), {"reserve less"});
  expect_refusal(plan_for("gpt2 --precision fp16"), {"'fp16'", "bf16"});
  expect_refusal(plan_for("gpt2 --framework deepspeed"), {"'deepspeed'", "torchtitan"});
  expect_refusal(plan_for("gpt2 --total-tokens 14TB"), {"'14TB'", "14T"});
  expect_refusal(plan_for("gpt2 --deadline 60d"), {"--total-tokens"});
  expect_refusal(plan_for("gpt2 --total-tokens 1T --deadline 60"), {"--deadline", "unit"});
  expect_refusal(plan_for("gpt2 --total-tokens 1T --restart-time 5m"), {"--mtbf"});
  expect_refusal(plan_for("gpt2 --emit nemo"), {"--emit", "megatron"});
  expect_refusal(plan_for("gpt2 -o plan.csv"), {"--csv"});
  expect_refusal("plan gpt2 --cluster dgx-h100 --seq 1M --tokens-per-step 1e6",
                 {"whole number of sequences", "1048576"});
  expect_refusal("plan gpt2 --cluster dgx-h100 --seq 8KB --tokens-per-step 1M", {"--seq", "'8KB'"});
}

TEST_F(Command, SweepsEveryAlgorithm) {
  const nlohmann::json algorithms = json_of("list").at("algorithms");
  for (const auto& algorithm : algorithms) {
    const std::string name = algorithm.at("name");
    const nlohmann::json swept =
        json_of("sweep " + name + " --world 1,2,16 --cluster dgx-h100,aws-p5 -o r.html");
    EXPECT_GE(swept.at("layouts").size(), 4) << name;
    EXPECT_THAT(data::read_text(path("r.html")),
                Not(testing::ContainsRegex("[^a-z](nan|inf)[^a-z]")))
        << name;
  }
}

}  // namespace
}  // namespace twinrank::test
