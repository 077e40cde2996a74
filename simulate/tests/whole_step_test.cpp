// The planner adds up units that it priced alone. These tests run the same work as one description,
// with every kernel and collective of every micro-batch on every rank, through the event simulator.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "cost/picoseconds.h"
#include "cost/prices/kernels.h"
#include "planning/layers/blocks.h"
#include "planning/step/step_parts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

/// One rank's step, without the optimizer. Dense weights are all-gathered and reduce-scattered as
/// FSDP does, if the layout says so.
class WholeStep {
 public:
  WholeStep(const Rank& rank, const StepParts& step)
      : rank_(rank), step_(step), layout_(step.layout) {
    const Mesh mesh(
        rank, {{"pp", layout_.pp}, {"dp", layout_.dp}, {"cp", layout_.cp}, {"tp", layout_.tp}});
    const Mesh experts(rank, {{"rest", layout_.gpus() / layout_.ep}, {"ep", layout_.ep}});
    groups_ = {mesh.along("tp"), mesh.along("cp"), experts.along("ep"),
               mesh.along("dp", GroupStream::own)};
    for (const Unit& unit : step.model.work.units.distinct)
      recordings_.push_back(record_unit(step.model.work.shape_of(layout_), unit));
  }

  void run() {
    const int stage = layout_.pp == 1 ? 0 : rank_.index() / layout_.stage_gpus();
    const std::vector<Action>& actions =
        step_.model.pipelines.table_of(layout_, step_.shape.micro_batches).by_stage[stage];
    Tensor next = receive_for(actions.front());
    for (std::size_t i = 0; i < actions.size(); ++i) {
      wait_for(
          std::exchange(next, i + 1 < actions.size() ? receive_for(actions[i + 1]) : Tensor()));
      run_pass(actions[i]);
      send_result_of(actions[i]);
    }
  }

 private:
  static int direction_of(const Action& action) {
    return action.kind == Action::Kind::forward ? 1 : -1;
  }

  Tensor tensor_of(const Shape& shape) const {
    return rank_.work({.outputs = {{DType::bfloat16, shape}}, .seconds = 0}).front();
  }
  void wait_for(const Tensor& tensor) const { rank_.work({.inputs = {tensor}, .seconds = 0}); }

  /// Each direction of each link of the pipeline has a stream, so none blocks another.
  Group link(int direction, int first) const {
    const auto wrapped = [&](int rank) { return (rank + (2 * layout_.gpus())) % layout_.gpus(); };
    return rank_.group(direction > 0 ? "activations" : "gradients",
                       {wrapped(first), wrapped(first + (direction * layout_.stage_gpus()))},
                       GroupStream::own);
  }
  Shape message() const {
    const StepShape shape = step_.model.work.shape_of(layout_);
    return {shape.tokens() / layout_.tp, shape.model.hidden};
  }
  bool has_chunk(int chunk) const { return chunk >= 0 && chunk < layout_.chunks(); }

  Tensor receive_for(const Action& action) const {
    const int direction = direction_of(action);
    if (!has_chunk(action.chunk - direction)) return {};
    return link(direction, rank_.index() - (direction * layout_.stage_gpus()))
        .exchange({}, {{0, {DType::bfloat16, message()}}})
        .front();
  }
  void send_result_of(const Action& action) const {
    if (has_chunk(action.chunk + direction_of(action)))
      link(direction_of(action), rank_.index()).exchange({{1, tensor_of(message())}}, {});
  }

  void run_pass(const Action& action) const {
    const bool is_forward = action.kind == Action::Kind::forward;
    std::vector<UnitId> units;
    for (const auto& [unit, count] : step_.pipeline.chunks[action.chunk])
      units.insert(units.end(), count, unit);
    if (!is_forward) std::ranges::reverse(units);
    const auto gather = [&](std::size_t i) {
      if (!layout_.uses_fsdp() || i == units.size() ||
          (!is_forward && !step_.model.work.units.distinct[units[i]].is_layer())) {
        return Tensor();
      }
      return communicate(Collective::all_gather, groups_.back(), 2 * weights_of(units[i]));
    };
    Tensor prefetched = gather(0);
    for (std::size_t i = 0; i < units.size(); ++i) {
      wait_for(prefetched);
      prefetched = gather(i + 1);
      for (const Operation& operation : recordings_[units[i]].operations) {
        if ((operation.pass == Pass::forward) == is_forward) run_operation(operation);
      }
      if (!is_forward && layout_.uses_fsdp()) {
        const Tensor shard =
            communicate(Collective::reduce_scatter, groups_.back(), 4 * weights_of(units[i]));
        if (i + 1 == units.size()) wait_for(shard);
      }
    }
  }

  double weights_of(UnitId unit) const { return static_cast<double>(recordings_[unit].dense.all); }

  void run_operation(const Operation& operation) const {
    const double seconds =
        operation.kernel ? stream_seconds(*operation.kernel, step_.model.cluster) : 0;
    const auto* call = std::get_if<NcclCall>(&operation.communication);
    if (call == nullptr) {
      rank_.work({.seconds = operation.times * seconds});
      return;
    }
    for (int n = 0; n < operation.times; ++n) {
      const Tensor result = communicate(
          call->collective, groups_.at(static_cast<std::size_t>(call->group)), call->bytes);
      rank_.work({.seconds = seconds});
      wait_for(result);
    }
  }

  Tensor communicate(Collective collective, const Group& group, double bytes) const {
    const std::int64_t share = std::llround(bytes / 2 / group.size());
    if (collective == Collective::all_gather) return group.all_gather(tensor_of({share}));
    const Tensor whole = tensor_of({group.size(), share});
    if (collective == Collective::reduce_scatter) return group.reduce_scatter(whole);
    if (collective == Collective::all_reduce) return group.all_reduce(whole);
    if (collective == Collective::send_recv) return group.shift(whole, 1);
    const std::vector<std::int64_t> rows(group.size(), 1);
    return group.all_to_all(whole, rows, rows);
  }

  Rank rank_;
  const StepParts& step_;
  Layout layout_;
  /// Those of `LayerGroup`, with data parallelism's in place of etp's.
  std::vector<Group> groups_;
  std::vector<Recording> recordings_;
};

Model cut_to_layers(const char* name, int layers) {
  Model model = data::load_model(name);
  model.layers = layers;
  if (model.experts > 0) model.has_experts.resize(layers);
  return model;
}

/// The planned time over the simulated one, and the planned candidate.
std::pair<double, Candidate> planned_over_simulated(TrainingJob job, const Cluster& cluster) {
  job.layout +=
      ",micro_batch=1,sequence_parallel=1,recompute=none,dispatcher=alltoall,cuda_graphs=1";
  const Candidate planned = plan_training(job, {{{cluster}}}).candidates.front();
  const TrainingSettings settings;
  const TrainingWork work(job, settings);
  Pipelines pipelines(work.units, {work.head_layers});
  PricedModel model(work, pipelines, cluster);
  const Layout layout = to_layout(planned.layout);
  const StepParts step(model, model.costs_of(layout), layout);
  const Algorithm whole{.describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
    WholeStep(rank, step).run();
    return Tensors{};
  }};
  double passes_seconds = planned.seconds;
  for (const auto& [name, seconds] : planned.time_parts) {
    if (name == "optimizer" || name == "host" ||
        (name == "data parallelism" && !layout.uses_fsdp()))
      passes_seconds -= seconds;
  }
  return {passes_seconds /
              in_seconds(estimate(whole, {.world_size = planned.gpus}, model.cluster).time),
          planned};
}

TEST(WholeStep, TakesAsLongAsPlannedInAPipeline) {
  Cluster cluster = data::find_cluster("dgx-h100");
  // A plan does not charge this for a pipeline's messages, and the simulator would.
  cluster.gpu.overlap_slowdown = 0;
  for (const auto& [name, layers, pins] :
       {std::tuple("llama-3-70b", 7, "tp=4,cp=4,pp=2,interleave=1,context=zigzag"),
        {"llama-3-70b", 8, "tp=8,cp=1,pp=4,interleave=2"},
        {"llama-3-8b", 6, "tp=2,cp=2,pp=3,interleave=1,context=ulysses"},
        {"qwen1.5-moe-a2.7b", 4, "tp=2,cp=2,pp=2,interleave=2,ep=4,context=ring"}}) {
    const TrainingJob job{cut_to_layers(name, layers), 8192, std::int64_t{8192} * 24,
                          fmt::format("{},dp=1,sharding=none,dp_overlap=0", pins)};
    EXPECT_NEAR(planned_over_simulated(job, cluster).first, 1, 0.01) << pins;
  }
}

TEST(WholeStep, TakesAsLongAsPlannedUnderFsdp) {
  // From a step that hides nearly all of its traffic to one that is nearly all traffic.
  for (const auto& [tokens, tp, dp, least_traffic_share] : {std::tuple(32'768, 1, 16, 0.0),
                                                            {8192, 1, 8, 0.02},
                                                            {2048, 1, 64, 0.1},
                                                            {8192, 4, 32, 0.1},
                                                            {256, 1, 32, 0.7}}) {
    const TrainingJob job{cut_to_layers("llama-3-70b", 12), tokens, std::int64_t{tokens} * dp * 2,
                          fmt::format("tp={},cp=1,pp=1,dp={},sharding=parameters", tp, dp)};
    const auto [ratio, planned] = planned_over_simulated(job, data::find_cluster("dgx-h100"));
    EXPECT_NEAR(ratio, 1, 0.03) << job.layout << " at " << tokens;
    EXPECT_GE(std::ranges::find(planned.time_parts, "data parallelism", &Part::name)->amount,
              least_traffic_share * planned.seconds);
  }
}

/// The time of core attention alone, as the planner records it.
double core_attention_seconds(const Cluster& cluster, std::int64_t tokens, const Layout& layout) {
  const TrainingJob job{data::load_model("llama-3-70b"), tokens, tokens};
  const TrainingSettings settings;
  const TrainingWork work(job, settings);
  Network network(cluster);
  const UnitPricer pricer(cluster, network, settings.framework, layout);
  double seconds = 0;
  for (const Operation& operation :
       record_unit(work.shape_of(layout), work.units.distinct[1]).operations) {
    if ((operation.rerun_by & modules_of(Module::core_attn)) != 0)
      seconds += operation.times * pricer.cost_of(operation).gpu_seconds();
  }
  return seconds;
}

TEST(ContextParallelism, TakesAsLongAsTheCataloguesAlgorithms) {
  const Cluster cluster = data::find_cluster("dgx-h100");
  for (const auto& [context, ranks, name, ring_layout] :
       {std::tuple(Context::zigzag, 4, "ring-attention-backward", "zigzag"),
        {Context::zigzag, 32, "ring-attention-backward", "zigzag"},
        {Context::ring, 16, "ring-attention-backward", "contiguous"},
        {Context::ulysses, 16, "ulysses-attention", ""}}) {
    const std::int64_t tokens = std::int64_t{8192} * ranks;
    Parameters sizes{{"seq", tokens},   {"heads", 64},         {"kv_heads", 8},
                     {"head_dim", 128}, {"dtype", "bfloat16"}, {"causal", 1}};
    context == Context::ulysses ? sizes.set("backward", 1) : sizes.set("layout", ring_layout);
    const auto seconds_of = [&, world = ranks](const char* algorithm_name) {
      const Algorithm& algorithm = find_algorithm(algorithm_name);
      return in_seconds(estimate(algorithm, make_workload(algorithm, world, sizes), cluster).time);
    };
    const double simulated =
        seconds_of(name) + (context == Context::ulysses ? 0 : seconds_of("ring-attention-forward"));
    EXPECT_NEAR(
        core_attention_seconds(cluster, tokens, {.cp = ranks, .context = context}) / simulated, 1,
        0.03)
        << name << " on " << ranks;
  }
}

}  // namespace
}  // namespace twinrank::simulate
