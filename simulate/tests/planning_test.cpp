// The search over layouts and GPU counts, and the choice among its candidates.

#include "twinrank/simulate/planning.h"

#include <fmt/format.h>

#include <numeric>
#include <random>

#include "cost/picoseconds.h"
#include "planning/whole_run.h"
#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

using test::throws_saying;

PlanOptions on_h100s() { return {{{data::find_cluster("dgx-h100")}}}; }

Model with_layers(const char* name, int layers) {
  Model model = data::load_model(name);
  model.layers = layers;
  if (model.experts > 0) model.has_experts.resize(layers);
  return model;
}

void expect_same_as_exhaustive(TrainingJob job, const PlanOptions& options,
                               const TrainingOptions& training = {}) {
  SCOPED_TRACE(job.model.name + " " + job.layout);
  const Plan pruned = plan_training_run(job, options, training);
  job.prunes = false;
  const Plan exhaustive = plan_training_run(job, options, training);
  EXPECT_LT(5 * pruned.timed, exhaustive.timed);
  ASSERT_EQ(pruned.candidates.size(), exhaustive.candidates.size());
  for (std::size_t i = 0; i < pruned.candidates.size(); ++i) {
    const Candidate& found = pruned.candidates[i];
    EXPECT_EQ(layout_text(found.layout), layout_text(exhaustive.candidates[i].layout));
    double seconds = 0;
    for (const Part& part : found.time_parts) {
      EXPECT_GE(part.amount, 0) << part.name << " of " << layout_text(found.layout);
      seconds += part.amount;
    }
    EXPECT_NEAR(seconds / found.seconds, 1, 1e-9);
  }
}

TEST(LayoutSearch, FindsWhatAnExhaustiveOneFinds) {
  expect_same_as_exhaustive({with_layers("llama-3-70b", 14), 8192, 262'144, "", 32, 3}, on_h100s());
  expect_same_as_exhaustive(
      {with_layers("mixtral-8x7b", 6), 4096, 131'072, "etp=1/2,ep_overlap=0/1", 16, 3}, on_h100s());
  expect_same_as_exhaustive({data::load_model("nemotron-3-nano"), 8192, 524'288,
                             "schedule=1f1b/zero-bubble/dualpipev,micro_batch=1", 16},
                            on_h100s(), TrainingOptions().framework("torchtitan").precision("fp8"));
  expect_same_as_exhaustive({data::load_model("deepseek-v3"), 4096, 1 << 24,
                             "gpus=256/1024,tp=1/2,cp=1,micro_batch=1,ep=16/64,ep_overlap=1"},
                            {{{data::find_cluster("gb200-nvl72")}}, /*budget_seconds=*/6});
}

TEST(LayoutSearch, RecomputesNoMoreThanItMust) {
  TrainingJob job{data::load_model("llama-3-8b"), 32'768, 262'144,
                  "tp=1,cp=1,pp=1,dp=8,sharding=parameters,recompute=layers"};
  const Candidate fewest = plan_training(job, on_h100s()).candidates.front();
  EXPECT_TRUE(fewest.fits_in_memory);
  job.layout += fmt::format(",recompute_layers={}", fewest.layout.integer("recompute_layers") - 1);
  EXPECT_FALSE(plan_training(job, on_h100s()).candidates.front().fits_in_memory);
}

TEST(LayoutSearch, IsNotBeatenByAPin) {
  const auto seconds = [](const char* model, std::int64_t tokens, const std::string& pins) {
    PlanOptions options = on_h100s();
    options.reserved_bytes = 11.0 * (1 << 30);
    return plan_training({data::load_model(model), 4096, tokens, pins}, options)
        .candidates.front()
        .seconds;
  };
  // Here the host's launches make many small modules slower to recompute than a few whole layers.
  const std::string moe =
      "tp=4,cp=1,pp=1,dp=2,ep=8,micro_batch=1,sharding=optimizer,dispatcher=deepep";
  EXPECT_LE(seconds("qwen3-30b-a3b", 1 << 24, moe),
            seconds("qwen3-30b-a3b", 1 << 24, moe + ",recompute=layers"));
  // This model's head takes as long as four layers.
  const std::string stages = "gpus=72,tp=1,cp=1,dp=8,interleave=1";
  EXPECT_LE(seconds("gpt-oss-120b", 1 << 24, stages),
            1.01 * seconds("gpt-oss-120b", 1 << 24, stages + ",stages=4:5:5:4:4:4:4:5:1"));
}

TEST(LayoutSearch, TriesAFailingCountAgainWithStagesOfAnyNumber) {
  const TrainingJob job{data::load_model("llama-3-70b"), 8192, 6 << 20, "", 1024};
  PlanOptions options = on_h100s();
  options.budget_seconds =
      plan_training({job.model, 8192, 6 << 20, "gpus=768"}, options).candidates.front().seconds;
  EXPECT_LE(plan_training(job, options).candidates.front().gpus, 768);
}

TEST(Layout, TakesOtherUsualNames) {
  const auto chosen = [](const char* pins) {
    return layout_text(plan_training({data::load_model("gpt2"), 64, 1024, pins}, on_h100s())
                           .candidates.front()
                           .layout);
  };
  EXPECT_EQ(
      chosen("TP=2,SP=1,cp=1,pp=2,dp=2,vpp=2,mbs=2,schedule=1F1B,sharding=ZeRO-3,stages=2,4,4,2"),
      chosen("tp=2,sequence_parallel=1,cp=1,pp=2,dp=2,interleave=2,micro_batch=2,sharding="
             "parameters,stages=2:4:4:2"));
}

TEST(LayoutSearch, BreaksATieTowardsTheLeastExtrapolation) {
  const auto plan_on = [](const Cluster& cluster, const char* sharding) {
    return plan_training(
        {data::load_model("llama-3-8b"), 32'768, std::int64_t{32'768} * 2048,
         fmt::format("tp=1,cp=1,pp=1,dp=2048,recompute=full,sharding={}", sharding)},
        {{{cluster}}});
  };
  Cluster cluster = data::find_cluster("dgx-h100");
  const Plan doubted = plan_on(cluster, "parameters/hybrid/optimizer");
  EXPECT_THAT(plan_on(cluster, "parameters").warnings,
              testing::Contains(testing::HasSubstr("the job has 256")));
  for (auto& [name, coverage] : cluster.measured_on_network) coverage.most_nodes = 256;
  const Plan trusted = plan_on(cluster, "parameters/hybrid/optimizer");
  EXPECT_THAT(plan_on(cluster, "parameters").warnings, testing::IsEmpty());
  EXPECT_TRUE(std::ranges::is_sorted(trusted.candidates, {}, &Candidate::seconds));
  EXPECT_FALSE(std::ranges::is_sorted(doubted.candidates, {}, &Candidate::seconds));
  EXPECT_LT(doubted.candidates.front().seconds, 1.1 * trusted.candidates.front().seconds);
}

TEST(LayoutSearch, StopsWithTheBestSoFar) {
  const TrainingJob job{data::load_model("llama-3-8b"), 4096, 1 << 20};
  PlanOptions options = on_h100s();
  options.threads = 1;
  const Plan stopped =
      plan_training_run(job, options, TrainingOptions().stop_when([] { return true; }));
  EXPECT_TRUE(stopped.candidates.front().is_feasible());
  EXPECT_THAT(stopped.warnings, testing::Contains(testing::HasSubstr("search was stopped")));
  EXPECT_LT(2 * stopped.considered, plan_training(job, options).considered);
}

TEST(Plan, WarnsOfWhatItsAnswerRestsOn) {
  const auto warnings = [](const Cluster& cluster, int gpus) {
    return plan_training(
               {data::load_model("llama-3-8b"), 4096, 1 << 22, fmt::format("gpus={},tp=8", gpus)},
               {{{cluster}}})
        .warnings;
  };
  using testing::Contains;
  using testing::HasSubstr;
  Cluster cluster = data::find_cluster("dgx-h100");
  EXPECT_THAT(warnings(cluster, 64), testing::IsEmpty());
  EXPECT_THAT(warnings(data::find_cluster("dgx-b300"), 64),
              Contains(HasSubstr("no timings of GEMMs")));
  EXPECT_THAT(
      plan_training({data::load_model("gpt2"), 64, 1024, "gpus=2,pp=2,schedule=zero-bubble"},
                    {{{cluster}}})
          .warnings,
      Contains(HasSubstr("megatron does not usually run schedule=zero-bubble")));
  cluster.oversubscription = 4;
  EXPECT_THAT(warnings(cluster, 64), Contains(HasSubstr("8 nodes fit under one leaf")));
  EXPECT_THAT(warnings(cluster, 512), testing::Not(Contains(HasSubstr("oversubscription"))));
}

/// The mean time that a run takes for each second of training, by drawing failures.
double drawn_slowdown(double mtbf_seconds, double interval_seconds,
                      const TrainingSettings& settings) {
  constexpr int kIntervals = 200'000;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::exponential_distribution<double> next_failure(1 / mtbf_seconds);
  double seconds = 0;
  for (int i = 0; i < kIntervals; ++i) {
    for (double restart = 0;; restart = settings.restart_seconds) {
      const double needed = restart + interval_seconds + settings.checkpoint_seconds;
      const double failure = next_failure(random);
      seconds += std::min(failure, needed);
      if (failure >= needed) break;
    }
  }
  return seconds / kIntervals / interval_seconds;
}

TEST(WholeRun, LosesWhatDrawnFailuresLose) {
  const TrainingOptions training =
      TrainingOptions().mtbf_seconds(50'000 * 3600.0).checkpoint_seconds(300);
  const Interruptions expected(training.settings(), 25'000);
  EXPECT_DOUBLE_EQ(expected.job_mtbf_seconds, 7200);
  const auto drawn = [&](double factor) {
    return drawn_slowdown(7200, factor * expected.checkpoint_interval_seconds, training.settings());
  };
  EXPECT_NEAR(drawn(1) / expected.slowdown, 1, 0.003);
  EXPECT_GT(drawn(0.6), 1.01 * expected.slowdown);
  EXPECT_GT(drawn(1.6), 1.01 * expected.slowdown);
  EXPECT_DOUBLE_EQ(
      Interruptions(TrainingOptions().mtbf_seconds(7200).settings(), 8).job_mtbf_seconds, 7200);
}

TEST(WholeRun, NeedsMoreGpusForItsDeadlineIfTheyFail) {
  const TrainingJob job{data::load_model("llama-3-8b"), 4096, 1 << 22,
                        "tp=1,cp=1,pp=1,micro_batch=1"};
  TrainingOptions training = TrainingOptions().total_tokens(1e12).deadline_seconds(14 * 86'400);
  const auto answer = [&] {
    const Plan plan = plan_training_run(job, on_h100s(), training);
    for (const Candidate& each : plan.candidates) {
      const WholeRun run =
          whole_run_of(training.settings(), job.tokens_per_step, each).value_or(WholeRun{});
      EXPECT_EQ(each.meets_budget, run.seconds <= 14 * 86'400);
    }
    return plan.candidates.front().gpus;
  };
  const int without_failures = answer();
  training.mtbf_seconds(1800);
  EXPECT_GT(answer(), without_failures);
  EXPECT_THAT([&] { plan_training_run(job, on_h100s(), TrainingOptions().deadline_seconds(9)); },
              throws_saying<InputError>("total tokens"));
}

TEST(Framework, TakesWhatItLeavesOutFromItsBase) {
  const Framework mine =
      parse_framework("mine.toml", "base = 'eager'\ngradient_bytes = 2\n[fitted]\nscan_share = 1");
  EXPECT_EQ(std::tuple(mine.gradient_bytes, mine.scan_share, mine.attention_share),
            std::tuple(2, 1, built_in_framework("eager").attention_share));
  for (const auto& [text, words] : {std::pair("", "base is missing"),
                                    {"base = 'megatorn'", "'megatron'?"},
                                    {"base = 'eager'\ngradient_byte = 2", "mine.toml:2"},
                                    {"base = 'eager'\ngradient_bytes = '2'", "without quotes"},
                                    {"base = 'eager'\nfitted.scan_share = nan", "from 0.01"},
                                    {"base = 'eager'\nlayout = 'tp=x'", "whole number"},
                                    {"base = 'eager'\ncross_entropy = 'fusd'", "'fused'?"},
                                    {"base = eager", "not TOML"}}) {
    EXPECT_THAT([file = text] { parse_framework("mine.toml", file); },
                throws_saying<InputError>(words))
        << text;
  }
}

TEST(Plan, ChoosesTheFewestGpusOrTheCheapestStep) {
  const TrainingJob job{data::load_model("llama-3-8b"), 4096, 262'144,
                        "tp=2,cp=1,pp=1,micro_batch=1"};
  PlanOptions options{{{data::find_cluster("dgx-a100")}, {data::find_cluster("dgx-h100")}}, 2};
  const Plan plan = plan_training(job, options);
  const Candidate& best = plan.candidates.front();
  const Candidate& smaller = plan.candidates.at(plan.answers.front().smaller.value_or(0));
  EXPECT_TRUE(best.is_feasible());
  EXPECT_EQ(std::tuple(best.offer, smaller.offer, 2 * smaller.gpus, smaller.meets_budget),
            std::tuple(1, 1, best.gpus, false));
  EXPECT_GT(plan.answers.front().seconds_on_weaker_links, best.seconds);

  options.budget_seconds = best.seconds;
  const Plan tight = plan_training(job, options);
  EXPECT_EQ(tight.candidates.at(tight.answers.front().survivor.value_or(0)).gpus, 2 * best.gpus);

  options.offers[0].price_per_gpu_hour = 1;
  options.offers[1].price_per_gpu_hour = 10;
  const Candidate cheapest = plan_training(job, options).candidates.front();
  EXPECT_EQ(cheapest.offer, 0);
  EXPECT_DOUBLE_EQ(cheapest.cost_per_step.value_or(0), cheapest.gpus * cheapest.seconds / 3600);
}

TEST(Plan, TriesWholeNodesBetweenPowersOfTwo) {
  PlanOptions options = on_h100s();
  options.budget_seconds = 30;
  const TrainingJob job{data::load_model("llama-3-70b"), 8192, 1 << 20,
                        "tp=8,cp=1,micro_batch=1,interleave=1", 60};
  const Candidate best = plan_training(job, options).candidates.front();
  EXPECT_TRUE(best.is_feasible());
  EXPECT_EQ(best.gpus, 40);
}

TEST(Plan, SaysWhyNoLayoutIsPossible) {
  const auto planning = [](const char* layout) {
    return
        [=] { plan_training({data::load_model("qwen2.5-7b"), 4096, 32'768, layout}, on_h100s()); };
  };
  for (const auto& [layout, words] :
       {std::pair("tp=8", "tp must divide the heads"),
        {"dp=3", "divide the sequences"},
        {"ttp=2", "'tp'?"},
        {"tp", "no value"},
        {"recompute=ful", "selective"},
        {"tp=2,tp=4", "twice"},
        {"pp=31", "the layers"},
        {"stages=14:0:14", "in the middle"},
        {"etp=2", "etp needs experts"},
        {"pp=8,schedule=dualpipev", "2 x pp micro-batches"},
        {"recompute_modules=mlp+mlpp", "'mlp'?"},
        {"recompute=full,recompute_layers=2", "only to recompute=layers"},
        {"dp=4,dp_replicate=8", "must divide dp"},
        {"stages=14:13", "27 layers"},
        {"gpus=6,tp=4", "change the count"},
        {"cp=2,attention=unfused", "fused attention"},
        {"tp=1048576,pp=1048576", "change the count"}}) {
    EXPECT_THAT(planning(layout), throws_saying<InputError>(words)) << layout;
  }
  PlanOptions jittery = on_h100s();
  jittery.offers[0].cluster.jitter = 0.1;
  EXPECT_THAT([&] { plan_training({data::load_model("gpt2"), 8, 8}, jittery); },
              throws_saying<InputError>("jitter"));
}

TEST(Plan, SweepsAnAlgorithmAsEstimatesDo) {
  const Algorithm& ring = find_algorithm("ring-attention-forward");
  const std::array problems{Parameters{{"seq", 4096}}, Parameters{{"seq", 6144}}};
  const Plan plan = plan_sweep(ring, std::array{2, 3, 4}, problems, on_h100s());
  EXPECT_THAT(plan.warnings, testing::ElementsAre(testing::HasSubstr("Skipped 3 ranks, seq 4096")));
  ASSERT_EQ(plan.candidates.size(), 5);
  EXPECT_EQ(plan.answers.at(1).best, 2);
  for (const Candidate& each : plan.candidates) {
    const Workload workload = make_workload(ring, each.gpus, problems.at(each.problem));
    EXPECT_EQ(each.seconds,
              in_seconds(estimate(ring, workload, data::find_cluster("dgx-h100")).time));
  }
}

}  // namespace
}  // namespace twinrank::simulate
