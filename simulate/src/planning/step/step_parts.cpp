#include "planning/step/step_parts.h"

namespace twinrank::simulate {

Modules StepParts::recomputed() const {
  switch (layout.recompute) {
    case Recompute::none:
      return 0;
    case Recompute::selective:
      return framework().selective_recompute;
    case Recompute::modules:
      return layout.recompute_modules;
    case Recompute::full:
    case Recompute::layers:
      break;
  }
  return kWholeLayer;
}

// Micro-batches beyond a multiple of the stages are spread over the rounds. The short table's
// largest round is as large as the real one's.
const ScheduleTable& StepParts::short_table() const {
  constexpr int kRounds = 3;
  const int rounds = shape.micro_batches / layout.pp;
  if (rounds <= kRounds) return model.pipelines.table_of(layout, shape.micro_batches);
  const int spare = shape.micro_batches % layout.pp;
  const int spare_per_round = (spare + rounds - 1) / rounds;
  return model.pipelines.table_of(
      layout, (kRounds * layout.pp) + std::min(spare, kRounds * spare_per_round));
}

Frequency StepParts::weight_gathers() const {
  if (layout.sharding == Sharding::none) return Frequency::never;
  return layout.uses_fsdp() && !keeps_gathered_weights() ? Frequency::every_micro_batch
                                                         : Frequency::every_step;
}

Frequency StepParts::gradient_reductions() const {
  return layout.sharding == Sharding::gradients || weight_gathers() == Frequency::every_micro_batch
             ? Frequency::every_micro_batch
             : Frequency::every_step;
}

GroupShape StepParts::shards_of(int replicas, int stride) const {
  if (layout.sharding == Sharding::none) return {1, stride};
  return {replicas / layout.dp_replicate, stride};
}

}  // namespace twinrank::simulate
