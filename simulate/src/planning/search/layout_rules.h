#pragma once

// Why a layout cannot run. Each function checks the entries of one list of a LayoutFamily.

#include "planning/search/pins.h"
#include "planning/step/priced_model.h"

namespace twinrank::simulate {

/// The first rule that is broken, and how many held before it.
struct BrokenRule {
  void need(bool holds, const char* rule) {
    if (remedy == nullptr && !holds) remedy = rule;
    if (remedy == nullptr) ++rules_held;
  }

  int rules_held = 0;
  /// Null if the layout can run.
  const char* remedy = nullptr;
};

void check_split(const TrainingWork& work, const Layout& layout, BrokenRule& broken);
void check_schedule(const TrainingWork& work, const Pins& pins, const Layout& layout,
                    BrokenRule& broken);

}  // namespace twinrank::simulate
