// Tests the reports through the library's own interface. The tests of the `twinrank` command check
// the reports' contents in more detail.

#include "twinrank/simulate/report.h"

#include <array>

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"

namespace twinrank::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Reports, GiveAPredictionInMicroseconds) {
  using std::chrono::microseconds;
  const Prediction prediction{.time = microseconds(2500),
                              .trace = {{.rank = 3,
                                         .stream = 1,
                                         .operation = "all_reduce",
                                         .site = "a.cpp:7",
                                         .start = microseconds(500),
                                         .end = microseconds(2500)}}};
  const Cluster& cluster = data::find_cluster("dgx-h100");
  EXPECT_THAT(simulate::prediction_text(prediction, cluster), HasSubstr("2.50 ms"));
  EXPECT_THAT(simulate::prediction_json(prediction, cluster), HasSubstr(R"("time_us":2500.0)"));
  EXPECT_THAT(simulate::perfetto_timeline(prediction),
              AllOf(HasSubstr(R"("name":"rank 3")"), HasSubstr(R"("ts":500.0,"dur":2000.0)")));
}

TEST(Reports, GiveATrainingPlanInEveryForm) {
  const simulate::TrainingJob job{.model = data::load_model("gpt2"),
                                  .sequence_tokens = 64,
                                  .tokens_per_step = 128,
                                  .most_gpus = 1};
  const simulate::PlanOptions options{.offers = {{data::find_cluster("dgx-h100")}}};
  const simulate::Plan plan = simulate::plan_training(job, options);
  const simulate::PlanReport report(job, options, plan);
  EXPECT_THAT(report.text(), HasSubstr("1 H100 GPU runs gpt2"));
  EXPECT_THAT(report.json(), HasSubstr(R"("sequence_tokens":64,"tokens_per_step":128)"));
  EXPECT_THAT(report.csv(), HasSubstr(R"("gpt2","dgx-h100",1,)"));
  EXPECT_THAT(report.html(), AllOf(HasSubstr("<svg"), testing::Not(HasSubstr("To reproduce"))));
  EXPECT_THAT(simulate::PlanReport(job, options, plan, /*command=*/"./my-plan").html(),
              HasSubstr("./my-plan"));
  EXPECT_THAT([&] { return simulate::PlanReport(job, /*options=*/{}, plan); },
              throws_saying<InputError>("the plan's own options"));
  EXPECT_THAT([&] { return simulate::PlanReport(job, options, /*plan=*/{}); },
              throws_saying<InputError>("the plan is empty"));
}

TEST(Reports, StateWhatASweepVaried) {
  const Algorithm& moe = find_algorithm("moe");
  const std::array world_sizes = {2, 4};
  const std::vector<Parameters> problems = {{{"hidden", 64}, {"tokens", 8}},
                                            {{"hidden", 64}, {"tokens", 16}}};
  const simulate::PlanOptions options{.offers = {{data::find_cluster("dgx-h100")}}};
  const simulate::PlanReport report(moe, world_sizes, options,
                                    simulate::plan_sweep(moe, world_sizes, problems, options));
  EXPECT_THAT(report.text(), testing::StartsWith("moe on 2, 4 ranks, with hidden=64 tokens=8/16."));
}

}  // namespace
}  // namespace twinrank::test
