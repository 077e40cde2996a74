#include "planning/step/step_time.h"

#include <boost/container/small_vector.hpp>
#include <ranges>

#include "cost/prices/kernels.h"
#include "planning/layers/gemms.h"
#include "planning/step/step_memory.h"

namespace twinrank::simulate {
namespace {

// A stage starts when the first micro-batch has come through the stages before it. Under 1F1B, the
// last micro-batch then goes back through them, and the first stage ends last.
double least_seconds_of(const PipelineShape& shape, std::span<const PassSeconds> chunks) {
  double through_earlier = 0;
  double longest = 0;
  for (int stage = 0; stage < shape.stages; ++stage) {
    double busy = 0;
    for (int nth = 0; nth < shape.interleave; ++nth)
      busy += chunks[shape.chunk_of(stage, nth)].steady();
    longest = std::max(longest, through_earlier + (shape.micro_batches * busy));
    through_earlier += shape.schedule == Schedule::one_f_one_b
                           ? chunks[stage].steady()
                           : chunks[stage].forward - chunks[stage].hidden_forward;
  }
  return longest;
}

}  // namespace

double least_pipeline_seconds(const StepParts& step) {
  std::vector<PassSeconds> chunks(step.shape.chunks());
  for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    for (const auto& [unit, count] : step.pipeline.chunks[chunk])
      chunks[chunk].add(step.costs.unit_seconds[unit], count);
  }
  return least_seconds_of(step.shape, chunks);
}

StepTime::StepTime(const StepParts& step)
    : step_(step), chunks_(step.shape.chunks()), ends_(step.layout.pp) {
  for (const UnitCost& unit : step.costs.units) {
    recomputed_seconds_.push_back(unit.seconds(step.recomputed()));
    traffic_.push_back(traffic_of(step, unit.sizes));
  }
  for (int chunk = 0; chunk < step.shape.chunks(); ++chunk) {
    step.for_each_run(chunk, [&](UnitId unit, int count, Modules recomputed) {
      chunks_[chunk].add(seconds_of(unit, recomputed), count);
    });
  }
  if (step.gradient_reductions() == Frequency::every_micro_batch) {
    for (int chunk = 0; chunk < step.shape.chunks(); ++chunk) {
      chunks_[chunk].forward += traffic_of_chunk(chunk, Pass::forward);
      chunks_[chunk].input_gradient += traffic_of_chunk(chunk, Pass::input_gradient);
    }
  }
  for (int stage = 0; stage < step.layout.pp; ++stage) {
    ends_[stage] =
        step.pipeline.is_like_previous[stage]
            ? ends_[stage - 1]
            : StageEnds{traffic_of_stage(stage, Pass::forward),
                        traffic_of_stage(stage, Pass::input_gradient), optimizer_seconds(stage)};
  }
}

// Takes a chunk's units in the order of the pass, with those collectives that have this frequency.
void StepTime::add_units(int chunk, Pass pass, Frequency frequency,
                         OverlappedPass& overlapped) const {
  const bool is_forward = pass == Pass::forward;
  const bool gathers = step_.weight_gathers() == frequency &&
                       (is_forward || frequency == Frequency::every_micro_batch);
  const bool scatters = !is_forward && step_.gradient_reductions() == frequency;
  const bool all_reduces = !is_forward && frequency == Frequency::every_step;
  boost::container::small_vector<std::tuple<UnitId, int, Modules>, 8> runs;
  step_.for_each_run(chunk, [&](auto... run) { runs.emplace_back(run...); });
  if (!is_forward) std::ranges::reverse(runs);
  for (const auto& [unit, count, recomputed] : runs) {
    const PassSeconds& seconds = seconds_of(unit, recomputed);
    const UnitTraffic& traffic = traffic_[unit];
    // FSDP keeps the head's weights from one pass to the other, and a lookup's gradient needs none.
    const bool needs_weights = is_forward || step_.model.work.units.distinct[unit].is_layer();
    const double reduce_seconds = (scatters ? traffic.reduce_scatter.seconds : 0) +
                                  (all_reduces ? traffic.all_reduce.seconds : 0);
    for (int n = 0; n < count; ++n) {
      overlapped.add_unit(is_forward ? seconds.forward : seconds.backward(),
                          gathers && needs_weights ? traffic.all_gather.seconds : 0,
                          reduce_seconds);
    }
  }
}

OverlappedPass StepTime::start_pass(Pass pass) const {
  const bool uses_fsdp = step_.layout.uses_fsdp();
  const bool can_overlap =
      uses_fsdp || pass != Pass::forward || step_.framework().overlaps_weight_all_gather;
  return {step_.layout.dp_overlap && can_overlap,
          uses_fsdp ? OverlappedPass::Prefetch::one_unit : OverlappedPass::Prefetch::everything,
          step_.model.cluster.gpu.overlap_slowdown};
}

double StepTime::traffic_of_chunk(int chunk, Pass pass) const {
  OverlappedPass overlapped = start_pass(pass);
  add_units(chunk, pass, Frequency::every_micro_batch, overlapped);
  return overlapped.added_seconds();
}

// The traffic of a step runs beside a stage's first micro-batch, and beside its last. The rest of
// their round runs between two of their chunks.
double StepTime::traffic_of_stage(int stage, Pass pass) const {
  const bool is_forward = pass == Pass::forward;
  const int others = std::min(step_.layout.pp, step_.shape.micro_batches) - 1;
  OverlappedPass overlapped = start_pass(pass);
  for (int turn = 0; turn < step_.layout.interleave; ++turn) {
    const int nth = is_forward ? turn : step_.layout.interleave - 1 - turn;
    const int chunk = step_.shape.chunk_of(stage, nth);
    if (turn > 0) {
      const double between = is_forward ? chunks_[step_.shape.chunk_of(stage, nth - 1)].forward
                                        : chunks_[chunk].backward();
      overlapped.add_unit(others * between, 0, 0);
    }
    add_units(chunk, pass, Frequency::every_step, overlapped);
  }
  return overlapped.added_seconds();
}

// For a parameter of the shard: its gradient is read for the norm and by Adam, which reads and
// writes the moments and the float32 weight, and the result is cast. The gradients are then
// cleared, and cached low-precision weights are cast again.
double StepTime::optimizer_seconds(int stage) const {
  const Framework& framework = step_.framework();
  const double update_bytes = (2 * framework.gradient_bytes) +
                              (2 * moment_bytes(step_.settings().optimizer_state)) +
                              (3 * kFloat32Bytes) + kBf16Bytes;
  const bool recasts =
      framework.quantized_weights != QuantizedWeights::recast && step_.settings().lora_rank == 0;
  const double cast_bytes =
      recasts ? kBf16Bytes + (2 * operand_bytes(step_.settings().precision)) : 0;
  double bytes = 0;
  const auto add = [&](const Weights& weights, int count, int shards) {
    const auto trained = static_cast<double>(weights.trained);
    bytes += count * ((trained * update_bytes / shards) +
                      (((trained * framework.gradient_bytes) +
                        (static_cast<double>(weights.quantized) * cast_bytes)) /
                       (step_.layout.uses_fsdp() ? shards : 1)));
  };
  step_.for_each_run_of_stage(stage, [&](UnitId unit, int count, Modules /*recomputed*/) {
    add(step_.costs.units[unit].sizes.dense, count, step_.dense_shards().size);
    add(step_.costs.units[unit].sizes.experts, count, step_.expert_shards().size);
  });
  return streaming_seconds(step_.model.cluster.gpu, bytes);
}

// Each tensor-parallel rank sends its share of the activations.
double StepTime::send_seconds(const LogEntry& entry) const {
  const StepShape shape = step_.model.work.shape_of(step_.layout);
  return step_.model.network
      .time_of(Collective::send_recv, {step_.layout.pp, step_.layout.stage_gpus()},
               step_.costs.placement,
               activation_bytes(shape.tokens(), shape.model.hidden) / step_.layout.tp, entry)
      .seconds;
}

// After the last backward pass, the two stages that have the embedding's table add up its
// gradients. No stage can update its weights until all have agreed on the gradients' norm.
double StepTime::closing_seconds(const LogEntry& entry) const {
  const double seconds =
      std::ranges::max(ends_, {}, &StageEnds::optimizer_seconds).optimizer_seconds +
      step_.framework().step_seconds;
  if (!step_.pipeline.copies_embedding) return seconds;
  const Weights& table = step_.costs.units[step_.pipeline.chunks.back().back().unit].sizes.dense;
  const double bytes = static_cast<double>(table.trained) *
                       step_.framework().reduced_gradient_bytes / step_.dense_shards().size;
  const GroupShape ends{2, step_.layout.stage_gpus() * (step_.layout.pp - 1)};
  return seconds + step_.model.network
                       .time_of(Collective::all_reduce, ends, step_.costs.placement, bytes, entry)
                       .seconds;
}

double StepTime::least_traffic_at_ends_seconds() const {
  const bool first_stage_ends_last = step_.layout.schedule == Schedule::one_f_one_b;
  const StageEnds& last = first_stage_ends_last
                              ? ends_.front()
                              : *std::ranges::min_element(ends_, {}, &StageEnds::reduce_seconds);
  return ends_.front().gather_seconds + last.reduce_seconds;
}

double StepTime::least_seconds() const {
  return least_traffic_at_ends_seconds() + least_seconds_of(step_.shape, chunks_) +
         closing_seconds();
}

std::vector<double> StepTime::run(int micro_batches, const ActionListener& listener) const {
  std::vector<double> ready;
  ready.reserve(ends_.size());
  for (const StageEnds& ends : ends_) ready.push_back(ends.gather_seconds);
  return run_schedule(step_.model.pipelines.table_of(step_.layout, micro_batches), chunks_,
                      send_seconds(), std::move(ready), listener);
}

double StepTime::pipeline_seconds(int micro_batches) const {
  const std::vector<double> finished = run(micro_batches);
  double last = 0;
  for (std::size_t stage = 0; stage < ends_.size(); ++stage)
    last = std::max(last, finished[stage] + ends_[stage].reduce_seconds);
  return last;
}

// Once the pipeline is full, every round of micro-batches takes as long as the one before.
double StepTime::seconds() const {
  const int all = step_.shape.micro_batches;
  const int round = step_.layout.pp;
  const int fewer = std::min(all, (4 * round) + (all % round));
  double passes = pipeline_seconds(fewer);
  if (fewer < all) passes += (passes - pipeline_seconds(fewer - round)) * (all - fewer) / round;
  return std::max(least_seconds(), passes + closing_seconds());
}

std::array<double, 3> StepTime::traffic_counts() const {
  const double micro_batches = step_.shape.micro_batches;
  return {step_.weight_gathers() == Frequency::every_micro_batch ? 2 * micro_batches : 1,
          step_.gradient_reductions() == Frequency::every_micro_batch ? micro_batches : 1, 1};
}

double StepTime::extrapolated_seconds() const {
  const auto [gathers, scatters, all_reduces] = traffic_counts();
  double seconds = 0;
  for (const UnitId unit : step_.model.work.units.order) {
    for (const PassCost& pass : step_.costs.units[unit].passes)
      seconds += step_.shape.micro_batches * pass.extrapolated_seconds;
    seconds += (gathers * traffic_[unit].all_gather.extrapolated_seconds) +
               (scatters * traffic_[unit].reduce_scatter.extrapolated_seconds) +
               (all_reduces * traffic_[unit].all_reduce.extrapolated_seconds);
  }
  return seconds / step_.layout.pp;
}

}  // namespace twinrank::simulate
