#include <algorithm>

#include "cost/prices/kernels.h"
#include "planning/step/small_kernels.h"
#include "planning/training_step.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

/// For a parameter: its gradient is read for the norm, Adam reads four float32 values and writes
/// three, the weight is rounded, and the gradient is cleared.
constexpr double kOptimizerTrafficBytes = 4 + 28 + 6 + 4;

/// In the order in which a pass meets them.
void append_units(const UnitCounts& chunk, bool is_backward, const ByUnit<UnitCost>& costs,
                  const ByUnit<ParameterCounts>& parameters, std::vector<TimedUnit>& units) {
  const auto first = std::ssize(units);
  for (const Unit unit : kUnits) {
    const double seconds = is_backward ? costs[unit].backward_seconds : costs[unit].forward_seconds;
    units.insert(units.end(), chunk[unit], {seconds, parameters[unit]});
  }
  if (is_backward) std::reverse(units.begin() + first, units.end());
}

/// The first and last stages sum the gradients of a table that both have.
void sum_tied_gradients(const Rank& rank, std::int64_t parameters) {
  const int last = rank.world_size() - 1;
  if (last == 0 || rank.index() % last != 0) return;
  const Tensor sum =
      rank.group("table", {0, last}).all_reduce(in_no_time(rank, {DType::float32, {parameters}}));
  rank.work({.name = "wait", .inputs = {sum}, .seconds = 0});
}

}  // namespace

TrainingStep::TrainingStep(const TrainingJob& job, const Layout& layout,
                           std::span<const UnitCounts> chunks, Regions& regions,
                           Knowledge knowledge)
    : job_(job),
      layout_(layout),
      chunks_(chunks),
      regions_(regions),
      knowledge_(knowledge),
      ends_(layout.pp) {
  for (const Unit unit : kUnits) {
    if (std::ranges::all_of(chunks, [&](const UnitCounts& chunk) { return chunk[unit] == 0; }))
      continue;
    parameters_[unit] = parameters_of(job.model, unit, layout);
    costs_[unit] = knowledge == Knowledge::sizes ? least_cost(unit) : regions.unit(unit, layout);
  }
  passes_.reserve(chunks.size());
  for (const UnitCounts& chunk : chunks) {
    passes_.push_back(
        {total_over(chunk, [&](Unit unit) { return costs_[unit].forward_seconds; }),
         total_over(chunk, [&](Unit unit) { return costs_[unit].backward_seconds; })});
  }
  knowledge >= Knowledge::weight_traffic ? add_weight_traffic() : add_least_weight_traffic();
  if (knowledge == Knowledge::all) pipeline_ = pipeline_effort();
}

int TrainingStep::micro_batches() const {
  return static_cast<int>(job_.tokens_per_step / job_.sequence_tokens / layout_.dp /
                          layout_.micro_batch);
}

UnitCounts TrainingStep::units_of(int stage) const {
  UnitCounts units;
  for (std::size_t i = stage; i < chunks_.size(); i += layout_.pp) {
    for (const Unit unit : kUnits) units[unit] += chunks_[i][unit];
  }
  return units;
}

// No kernel beats its kind's efficiency, and going back takes at least two products for each.
UnitCost TrainingStep::least_cost(Unit unit) const {
  const Cluster& cluster = regions_.cluster();
  const TokenFlops flops = flops_of(job_.model, unit, job_.sequence_tokens);
  const double best_attention =
      std::max({cluster.gemm.efficiency, cluster.attention.efficiency,
                cluster.attention.efficiency * cluster.attention.backward_efficiency});
  const double seconds =
      ((flops.products / cluster.gemm.efficiency) + (flops.attention / best_attention)) *
      static_cast<double>(shape().rows()) / layout_.tp / cluster.gpu.tensor_flops_per_second;
  return {seconds, (is_recomputed(Block::qkv, unit, layout_.recompute) ? 3 : 2) * seconds};
}

// Sharded parameters are gathered for every pass.
const Effort& TrainingStep::traffic_of_pass(int chunk, bool is_backward) const {
  std::vector<TimedUnit> units;
  append_units(chunks_[chunk], is_backward, costs_, parameters_, units);
  return regions_.weight_traffic(
      units, {true, is_backward ? GradientSum::scattered : GradientSum::none}, layout_);
}

// Otherwise the traffic is beside a stage's first micro-batch, and its last. The rest of their
// round passes between two of their chunks.
const Effort& TrainingStep::traffic_of_stage(int stage, bool is_backward) const {
  std::vector<TimedUnit> units;
  for (int turn = 0; turn < layout_.interleave; ++turn) {
    const int chunk = stage + (layout_.pp * (is_backward ? layout_.interleave - 1 - turn : turn));
    if (turn > 0) {
      units.push_back({(layout_.pp - 1) * (is_backward ? passes_[chunk].backward
                                                       : passes_[chunk - layout_.pp].forward)});
    }
    append_units(chunks_[chunk], is_backward, costs_, parameters_, units);
  }
  const bool is_sharded = layout_.sharding == Sharding::optimizer;
  const GradientSum sum = is_sharded ? GradientSum::scattered : GradientSum::everywhere;
  return regions_.weight_traffic(
      units, {is_sharded && !is_backward, is_backward ? sum : GradientSum::none}, layout_);
}

void TrainingStep::add_weight_traffic() {
  if (layout_.sharding == Sharding::parameters) {
    for (int chunk = 0; chunk < std::ssize(passes_); ++chunk) {
      passes_[chunk].forward += traffic_of_pass(chunk, false).seconds;
      passes_[chunk].backward += traffic_of_pass(chunk, true).seconds;
    }
    return;
  }
  for (int stage = 0; stage < layout_.pp; ++stage) {
    if (layout_.sharding == Sharding::optimizer)
      ends_[stage].gather_seconds = traffic_of_stage(stage, false).seconds;
    ends_[stage].sum_seconds = traffic_of_stage(stage, true).seconds;
  }
}

// Of a byte for each parameter. An NVLink domain must take in what its members lack, through their
// NICs.
double TrainingStep::least_transfer_seconds(const UnitCounts& units) const {
  const Cluster& cluster = regions_.cluster();
  const double gpu_bytes_per_second = nic_bytes_per_second_a_gpu(cluster);
  const auto seconds = [&](std::int64_t bytes, int copies, int ranks_apart) {
    const auto near =
        static_cast<double>(internal::divide_up(domain_gpus_of(cluster), ranks_apart));
    return static_cast<double>(bytes) * std::max(0.0, 1 - (near / copies)) /
           (near * gpu_bytes_per_second);
  };
  return total_over(units, [&](Unit unit) {
    return seconds(parameters_[unit].dense, layout_.dense_copies(), layout_.tp) +
           seconds(parameters_[unit].experts, layout_.expert_copies(), layout_.ep);
  });
}

// At best the traffic and the compute beside it overlap wholly.
void TrainingStep::add_least_weight_traffic() {
  if (layout_.sharding == Sharding::parameters) {
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      const double seconds_a_byte = least_transfer_seconds(chunks_[i]);
      passes_[i] = {
          std::max(passes_[i].forward, kWeightBytes * seconds_a_byte),
          std::max(passes_[i].backward, (kWeightBytes + kGradientBytes) * seconds_a_byte)};
    }
    return;
  }
  // The last chunk's gradients have nothing but that chunk's own pass to hide behind.
  ends_[0].sum_seconds =
      std::max(0.0, (kGradientBytes * least_transfer_seconds(chunks_[0])) - passes_[0].backward);
}

double TrainingStep::optimizer_seconds(int stage) const {
  return streaming_seconds(regions_.cluster().gpu,
                           kOptimizerTrafficBytes * optimized_parameters(units_of(stage)));
}

double TrainingStep::busy_seconds(int stage) const {
  double seconds = 0;
  for (std::size_t i = stage; i < passes_.size(); i += layout_.pp)
    seconds += passes_[i].forward + passes_[i].backward;
  return micro_batches() * seconds;
}

// A stage starts when the first micro-batch has come through those before it, and the last one goes
// back through them when it has ended.
double TrainingStep::least_seconds() const {
  double through_earlier = 0;
  double longest = 0;
  for (int stage = 0; stage < layout_.pp; ++stage) {
    longest = std::max(longest, through_earlier + busy_seconds(stage));
    through_earlier += passes_[stage].forward + passes_[stage].backward;
  }
  return ends_[0].gather_seconds + longest + ends_[0].sum_seconds + optimizer_seconds(0);
}

double TrainingStep::seconds() const { return std::max(least_seconds(), pipeline_.seconds); }

// One rank stands for each stage. `timeline` relies on the order of its work.
Prediction TrainingStep::estimate_pipeline(int micro_batches, bool traces) const {
  const TensorType message{kHalf,
                           {internal::divide_up(shape().rows(), layout_.tp), job_.model.hidden}};
  const auto describe = [&](const Rank& rank, const Parameters&, const Tensors&) {
    const int stage = rank.index();
    rank.work({.name = "gather", .seconds = ends_[stage].gather_seconds});
    run_pipeline(rank, {layout_.pp, layout_.interleave, micro_batches}, message,
                 [&](const Pass& pass, const Tensor& arrived) {
                   const PassSeconds& both = passes_[pass.chunk];
                   return rank
                       .work({.name = "pass",
                              .inputs = {arrived},
                              .outputs = {message},
                              .seconds = pass.is_backward ? both.backward : both.forward})
                       .front();
                 });
    rank.work({.name = "sum", .seconds = ends_[stage].sum_seconds});
    if (job_.model.tied_embeddings) {
      const int copies = layout_.sharding == Sharding::none ? 1 : layout_.dense_copies();
      sum_tied_gradients(rank, internal::divide_up(parameters_[Unit::embedding].dense, copies));
    }
    const Tensor norm = rank.world().all_reduce(in_no_time(rank, {DType::float32, {1}}));
    rank.work({.name = "optimizer", .inputs = {norm}, .seconds = optimizer_seconds(stage)});
    return Tensors{};
  };
  Cluster cluster = thinned(regions_.cluster_for(layout_), layout_.stage_gpus());
  // A message that waits for its peer holds too few multiprocessors to matter.
  cluster.gpu.overlap_slowdown = 0;
  return estimate({.describe = describe}, {.world_size = layout_.pp}, cluster,
                  {.trace_ranks = traces ? layout_.pp : 0});
}

// Once it is full, every round of micro-batches takes as long as the one before.
Effort TrainingStep::pipeline_effort() const {
  const int all = micro_batches();
  const int round = layout_.pp;
  if (all <= 5 * round) return Effort::of(estimate_pipeline(all, false));
  const int fewer = (2 * round) + (all % round);
  return extended(Effort::of(estimate_pipeline(fewer + round, false)),
                  Effort::of(estimate_pipeline(fewer, false)),
                  (static_cast<double>(all - fewer) / round) - 1);
}

}  // namespace twinrank::simulate
