#pragma once

#include "planning/training_settings.h"

namespace twinrank::simulate {

/// Throws InputError for a model, a batch or settings that cannot be planned on these offers.
void check_training(const TrainingJob& job, const PlanOptions& options,
                    const TrainingSettings& settings);

/// Throws InputError for a size that is out of range.
void check_model(const Model& model);

}  // namespace twinrank::simulate
