#pragma once

// How back ends run a description, which is the function that each rank of an algorithm runs: on
// all ranks together, or on one rank alone. A step is one operation that the description queues.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/executor.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::internal {

/// An input, already in the executor's memory. A run without values has no storage.
struct Input {
  TensorType type;
  Storage storage;
};

struct RunRequest {
  int world_size = 1;
  /// The checked parameters, as `check_problem` or `check_workload` returned them.
  Parameters parameters;
  std::function<Named<Input>(int rank)> inputs;
  /// If set, ranks and their steps are scheduled in a random order that this seed replays.
  std::optional<std::uint64_t> schedule_seed;
  /// Records a hash of every operation's outputs, which makes the executor take one step at a time.
  bool digests = false;
};

/// Both lists have an entry for each rank. `operations` is empty unless digests were requested.
struct RunOutcome {
  std::vector<Named<Operand>> outputs;
  std::vector<OperationDigests> operations;
};

/// Runs the description on every rank, as fibers of the calling thread, until `executor` has been
/// given every step.
RunOutcome run_description(const Algorithm& algorithm, const RunRequest& request,
                           Executor& executor);

/// Observes one rank's description as it runs alone, without values or peers.
class Recorder {
 public:
  virtual ~Recorder() = default;

  /// Called for each step as it is queued. If the step is a read, this must set its result.
  virtual void note_step(const Step& step) = 0;
  /// The description has asked for its index on this mesh axis, so its later steps may depend on
  /// that index.
  virtual void note_index_query(Axis /*axis*/) {}
  /// The description has asked for the entry of `values` at its index on this mesh axis.
  virtual void note_entry_query(Axis /*axis*/, std::span<const std::int64_t> /*values*/) {}
  /// Runs a loop of the description (see `Call::run_rounds`), and may leave out its later rounds.
  virtual void run_rounds(int rounds, const std::function<void(int)>& round) {
    for (int number = 0; number < rounds; ++number) round(number);
  }
  /// Returns the number by which `note_free` will refer to the tensor.
  virtual std::uint32_t note_allocation(const TensorType& /*type*/) { return 0; }
  virtual void note_free(std::uint32_t /*allocation*/) {}
};

/// Runs one rank's description to its end, with no values and no peers, and returns its outputs.
Named<Operand> record_rank(const Algorithm& algorithm, const RunRequest& request, int rank,
                           Recorder& recorder);

/// The values that ranks copied to the host with `read`, by rank and name, in program order.
using Reads = std::map<std::pair<int, std::string>, std::vector<Array>>;

/// Describes a finished run by its inputs' types and the values that it read, which is all that is
/// needed to record it again without values.
Workload workload_of(const Problem& problem, Reads reads);

}  // namespace twinrank::internal
