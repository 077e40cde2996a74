#include "twinrank/simulate/planning.h"

#include <fmt/format.h>

#include <deque>
#include <numeric>

#include "cost/picoseconds.h"
#include "planning/regions.h"
#include "planning/step/pipeline.h"
#include "planning/step/small_kernels.h"
#include "planning/sustained.h"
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

double amount_of(const std::vector<Part>& parts, std::string_view name) {
  return std::ranges::find(parts, name, &Part::name)->amount;
}

/// Every block of every micro-batch on every rank, with nothing standing for anything else. It sums
/// no gradients over copies and has no optimizer.
class WholeStep {
 public:
  WholeStep(const Rank& rank, const StepShape& shape) : rank_(rank), shape_(shape) {
    const Layout& layout = shape.layout;
    const Mesh mesh(rank,
                    {{"pp", layout.pp}, {"dp", layout.dp}, {"cp", layout.cp}, {"tp", layout.tp}});
    const StepGroups groups{
        mesh.along("tp"), mesh.along("cp"),
        Mesh(rank, {{"rest", layout.gpus() / layout.ep}, {"ep", layout.ep}}).along("ep")};
    chunks_ =
        chunks_of(shape.model, even_layers(shape.model.layers, layout.pp * layout.interleave));
    for (std::size_t i = 0; i < kUnits.size(); ++i) blocks_.emplace_back(rank, groups, shape);
  }

  void run(int micro_batches) {
    const TensorType message = shape_.input_of(Block::qkv);
    run_pipeline(rank_, {shape_.layout.pp, shape_.layout.interleave, micro_batches}, message,
                 [&](const Pass& pass, const Tensor& arrived) {
                   auto& [tape, result] = tapes_[{pass.chunk, pass.micro_batch}];
                   if (pass.is_backward)
                     return tape.backward(arrived ? arrived : std::exchange(result, {}));
                   Tensor x = forward(chunks_[pass.chunk], arrived, tape);
                   if (pass.chunk + 1 == std::ssize(chunks_)) result = x;
                   return x;
                 });
  }

 private:
  Tensor forward(const UnitCounts& chunk, Tensor x, Tape& tape) {
    for (const Unit unit : kUnits) {
      for (int n = 0; n < chunk[unit]; ++n) {
        for (const Block block : blocks_of(shape_.model, unit))
          x = blocks_[static_cast<int>(unit)].forward(block, std::move(x), tape);
      }
    }
    return x;
  }

  Rank rank_;
  StepShape shape_;
  std::vector<UnitCounts> chunks_;
  std::deque<Blocks> blocks_;
  std::map<std::pair<int, int>, std::pair<Tape, Tensor>> tapes_;
};

TEST(TrainingStep, TakesAsLongAsItsWholeDescription) {
  for (const auto& [name, layers, pins] :
       {std::tuple("llama-3-70b", 7, "tp=4,cp=4,pp=2,interleave=1,context=zigzag"),
        {"llama-3-70b", 8, "tp=8,cp=1,pp=4,interleave=2,tp_overlap=1"},
        {"llama-3-8b", 6, "tp=2,cp=2,pp=3,interleave=1,context=ulysses"},
        {"qwen1.5-moe-a2.7b", 4, "tp=2,cp=2,pp=2,interleave=2,ep=4,context=ring"}}) {
    constexpr int kMicroBatches = 24;
    const TrainingJob job{
        with_layers(name, layers), 8192, std::int64_t{8192} * kMicroBatches,
        fmt::format("{},dp=1,micro_batch=1,sequence_parallel=1,recompute=none,sharding=none",
                    pins)};
    PlanOptions options = on_h100s();
    // A plan does not charge this for a pipeline's messages, and the whole description would.
    options.offers[0].cluster.gpu.overlap_slowdown = 0;
    const Candidate planned = plan_training(job, options).candidates.front();
    const StepShape shape{job.model, job.sequence_tokens, to_layout(planned.layout)};
    const Algorithm whole{.describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
      WholeStep(rank, shape).run(kMicroBatches);
      return Tensors{};
    }};
    const Workload workload{.world_size = planned.gpus,
                            .host_read = [&](auto...) { return shape.expert_counts(); }};
    const double whole_seconds =
        in_seconds(estimate(whole, workload, under_sustained_load(options.offers[0].cluster)).time);
    const double passes_seconds = planned.seconds - amount_of(planned.time_parts, "optimizer") -
                                  amount_of(planned.time_parts, "data parallelism");
    EXPECT_NEAR(passes_seconds / whole_seconds, 1, 0.01) << pins;
  }
}

TEST(TrainingStep, HasThePipelinesBubble) {
  // With p stages, v chunks and m micro-batches of 3 s a stage: 3 (m + (p - 1) / v) seconds.
  for (const int interleave : {1, 2, 3}) {
    const Algorithm pipeline{.describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
      const TensorType message{kHalf, {1}};
      run_pipeline(rank, {4, interleave, 8}, message, [&](const Pass& pass, const Tensor& arrived) {
        return rank
            .work({.inputs = {arrived},
                   .outputs = {message},
                   .seconds = (pass.is_backward ? 2.0 : 1.0) / interleave})
            .front();
      });
      return Tensors{};
    }};
    Cluster cluster = data::find_cluster("dgx-h100");
    cluster.gpu.overlap_slowdown = 0;
    EXPECT_NEAR(in_seconds(estimate(pipeline, {.world_size = 4}, cluster).time),
                3 * (8 + (3.0 / interleave)), 1e-3);
  }
}

TEST(TrainingStep, ContinuesALongRingFromShortOnes) {
  const Model model = data::load_model("llama-3-70b");
  const Cluster cluster = data::find_cluster("dgx-h100");
  for (const int tokens_a_rank : {256, 8192}) {
    const StepShape shape{model, std::int64_t{64} * tokens_a_rank, {.tp = 4, .cp = 64}};
    const Algorithm whole{.describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
      const Group ring = Mesh(rank, {{"cp", 64}, {"tp", 4}}).along("cp");
      Tape tape;
      Blocks blocks(rank, {ring, ring, ring}, shape);
      tape.backward(blocks.forward(Block::attention,
                                   in_no_time(rank, shape.input_of(Block::attention)), tape));
      return Tensors{};
    }};
    const BlockCost cost =
        Regions(model, shape.sequence_tokens, cluster).block(Block::attention, shape.layout);
    EXPECT_NEAR((cost.forward.seconds + cost.backward.seconds) /
                    in_seconds(estimate(whole, {.world_size = 256}, cluster).time),
                1, 0.01);
  }
}

TEST(TrainingStep, ShardsItsState) {
  const auto bytes_a_parameter = [](const std::string& sharding) {
    const TrainingJob job{data::load_model("llama-3-8b"), 512, 4096,
                          "tp=1,cp=2,pp=1,dp=4,sharding=" + sharding};
    const std::vector<Part> parts = plan_training(job, on_h100s()).candidates.front().memory_parts;
    return (parts[0].amount + parts[1].amount + parts[2].amount) /
           static_cast<double>(parameter_count(job.model));
  };
  EXPECT_DOUBLE_EQ(bytes_a_parameter("none"), 2 + 4 + 12);
  EXPECT_DOUBLE_EQ(bytes_a_parameter("optimizer"), 2 + 4 + (12.0 / 8));
  EXPECT_DOUBLE_EQ(bytes_a_parameter("parameters"), 18.0 / 8);
}

TEST(LayoutSearch, FindsWhatAnExhaustiveOneFinds) {
  for (const Model& model : {with_layers("llama-3-70b", 6), with_layers("mixtral-8x7b", 3)}) {
    TrainingJob job{model, 4096, 32'768, "micro_batch=1/2", 8, 3};
    const Plan pruned = plan_training(job, on_h100s());
    job.prunes = false;
    const Plan exhaustive = plan_training(job, on_h100s());
    EXPECT_LT(10 * pruned.timed, exhaustive.timed);
    EXPECT_GE(exhaustive.timed, exhaustive.considered);
    ASSERT_EQ(pruned.candidates.size(), exhaustive.candidates.size());
    for (std::size_t i = 0; i < pruned.candidates.size(); ++i) {
      const Candidate& found = pruned.candidates[i];
      EXPECT_EQ(layout_text(found.layout), layout_text(exhaustive.candidates[i].layout));
      const auto sum = [](double total, const Part& part) { return total + part.amount; };
      EXPECT_NEAR(std::accumulate(found.time_parts.begin(), found.time_parts.end(), 0.0, sum) /
                      found.seconds,
                  1, 1e-6);
    }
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

TEST(TrainingStep, WaitsForAGroupThatLiesAcrossTwoNodes) {
  const Model model = data::load_model("qwen1.5-moe-a2.7b");
  Regions regions(model, 4096, data::find_cluster("dgx-h100"));
  const auto uses_network = [&](int ep, int dp) {
    return regions.block(Block::experts, {.dp = dp, .ep = ep}).forward.links.contains("NIC");
  };
  EXPECT_FALSE(uses_network(6, 6));
  EXPECT_FALSE(uses_network(4, 12));
  EXPECT_TRUE(uses_network(6, 12));
}

TEST(Plan, SaysWhyNoLayoutIsPossible) {
  const auto planning = [](const char* layout) {
    return
        [=] { plan_training({data::load_model("qwen2.5-7b"), 4096, 32'768, layout}, on_h100s()); };
  };
  for (const auto& [layout, words] : {std::pair("tp=8", "tp must divide the heads"),
                                      {"dp=3", "divide the sequences"},
                                      {"ttp=2", "'tp'?"},
                                      {"tp", "no value"},
                                      {"recompute=ful", "selective"},
                                      {"tp=2,tp=4", "twice"},
                                      {"pp=29", "the layers"},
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
