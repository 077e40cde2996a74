#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "twinrank/core/internal/trace/program.h"

namespace twinrank::trace {

/// Records the loops of one rank's description (see `Call::run_rounds`) without running all their
/// rounds. Once two rounds in a row are seen to be equal, the second stands for all the rest.
class LoopRecorder {
 public:
  void run_rounds(Program& program, int rounds, const std::function<void(int)>& round);

  /// The engine counts only the steps that were really queued. This gives an event's position among
  /// all of its stream's steps, with the rounds that were left out.
  internal::StreamEvent with_skipped_rounds(internal::StreamEvent event) const;

 private:
  /// The events after the first `queued_steps` of a stream come `skipped_steps` later.
  struct Skip {
    std::int64_t queued_steps = 0;
    std::int64_t skipped_steps = 0;
  };

  /// For each stream, in ascending order.
  std::vector<std::vector<Skip>> skips_;
};

}  // namespace twinrank::trace
