#pragma once

// Runs a schedule's table, with known times for its actions and messages.

#include <functional>
#include <span>

#include "planning/schedules/schedule_table.h"

namespace twinrank::simulate {

/// Of one micro-batch, in a unit or a chunk.
struct PassSeconds {
  double backward() const { return input_gradient + weight_gradient; }
  /// Both passes, as they take in the steady state.
  double steady() const { return forward + backward() - hidden_forward - hidden_backward; }
  double of(const Action& action) const;
  void add(const PassSeconds& other, double times = 1);

  double forward = 0;
  /// With what is recomputed.
  double input_gradient = 0;
  double weight_gradient = 0;
  /// How much shorter each pass is in the steady state, where `ep_overlap` hides communication.
  double hidden_forward = 0, hidden_backward = 0;
};

using ActionListener = std::function<void(int stage, const Action&, double start, double end)>;

/// Takes the time at which each stage is ready, and returns the time at which each ends. An action
/// starts when its stage is free and its input has arrived. Sends do not hold up their sender.
std::vector<double> run_schedule(const ScheduleTable& table, std::span<const PassSeconds> chunks,
                                 double send_seconds, std::vector<double> stage_seconds,
                                 const ActionListener& listener = {});

}  // namespace twinrank::simulate
