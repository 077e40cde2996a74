#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

/// An input, already in the executor's memory. A run without values has no storage.
struct Input {
  TensorType type;
  Storage storage;
};

struct RunRequest {
  int world_size = 1;
  /// As `check_problem` or `check_workload` returned them.
  Parameters parameters;
  std::function<Named<Input>(int rank)> inputs;
  /// Shuffles the order in which ranks and their steps are taken.
  std::optional<std::uint64_t> schedule_seed;
};

struct RunOutcome {
  std::vector<Named<Operand>> outputs;
  /// The most that any rank held at once, counted in program order.
  std::int64_t peak_memory_bytes = 0;
};

/// Runs the description on every rank, as fibers of the calling thread, until `executor` has been
/// handed every step.
RunOutcome run_description(const Algorithm& algorithm, const RunRequest& request,
                           Executor& executor);

}  // namespace twinrank::internal
