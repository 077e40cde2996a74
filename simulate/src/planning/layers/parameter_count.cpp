#include "planning/job_checks.h"
#include "planning/layers/blocks.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

// With no parallelism, one rank records every weight once.
std::int64_t parameter_count(const Model& model) {
  check_model(model);
  const ModelUnits units(model);
  const TrainingSettings settings;
  const StepShape shape{units.architecture, settings, {}, /*sequence_tokens=*/1, Layout{}};
  std::int64_t count = 0;
  for (UnitId id = 0; id < units.distinct.size(); ++id) {
    const Unit& unit = units.distinct[id];
    if (unit.role == Unit::Role::mtp_layer || unit.role == Unit::Role::mtp_head) continue;
    const Recording recording = record_unit(shape, unit);
    count += std::ranges::count(units.order, id) * (recording.dense.all + recording.experts.all);
  }
  return count;
}

}  // namespace twinrank::simulate
