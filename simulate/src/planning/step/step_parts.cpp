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
