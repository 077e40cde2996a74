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
              AllOf(HasSubstr("closest smaller count, nothing fits"),
                    HasSubstr("WARNING: The model's sliding window")));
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
