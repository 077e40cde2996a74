#pragma once

// Recomputation only ever trades time for memory, so each layout takes the quickest that fits.

#include <vector>

#include "planning/search/pins.h"
#include "planning/step/step_memory.h"

namespace twinrank::simulate {

class RecomputationChoices {
 public:
  RecomputationChoices(const TrainingWork& work, const Pins& pins);

  /// Sets the step's recomputation to the quickest that fits. Returns false if none does.
  bool fit(StepParts& step, double room_bytes) const;
  /// Sets it to the one that needs the least memory, and returns that memory.
  double minimise_memory(StepParts& step) const;

 private:
  struct Choice {
    void apply_to(StepParts& step) const;

    Recompute kind = Recompute::none;
    Modules modules = 0;
    /// Under `Recompute::layers`, 0 stands for the fewest that fit.
    int layers = 0;
  };

  std::vector<Choice> choices_;
};

}  // namespace twinrank::simulate
