#pragma once

// What both kinds of plan share: their options, and the choice among their candidates.

#include <functional>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// Throws InputError.
void check_options(const PlanOptions& options);

/// What a GPU has for the job.
double room_bytes(const PlanOptions& options, std::size_t offer);

/// Calls `work` with 0 to `count` - 1 on the options' threads, and reports the progress.
void work_through(std::size_t count, const PlanOptions& options,
                  const std::function<void(std::size_t)>& work);

/// Ways to look at a candidate again.
struct SecondLook {
  std::function<double(const Candidate&, const Cluster&)> seconds_on;
  std::function<Timeline(const Candidate&)> timeline_of;
};

/// Judges and orders the plan's candidates, and fills in its answers, each of which must have one.
void choose(Plan& plan, const PlanOptions& options, const SecondLook& look);

}  // namespace twinrank::simulate
