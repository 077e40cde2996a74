#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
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
  /// As `check_problem` or `check_workload` returned them.
  Parameters parameters;
  std::function<Named<Input>(int rank)> inputs;
  /// Shuffles the order in which ranks and their steps are taken.
  std::optional<std::uint64_t> schedule_seed;
  /// Records every operation's digest, which makes the executor take one step at a time.
  bool digests = false;
};

struct RunOutcome {
  std::vector<Named<Operand>> outputs;
  std::vector<OperationDigests> operations;
};

/// Runs the description on every rank, as fibers of the calling thread, until `executor` has been
/// handed every step.
RunOutcome run_description(const Algorithm& algorithm, const RunRequest& request,
                           Executor& executor);

/// Is told all that one rank's description does, and all that it learns about which rank it is.
class Recorder {
 public:
  virtual ~Recorder() = default;

  /// It must give a read its result. The memory already counts the step's outputs.
  virtual void take(const Step& step, const MemoryTracker& memory) = 0;
  virtual void note_question(Axis axis) = 0;
};

struct RecordedRank {
  std::int64_t peak_bytes = 0;
  Named<Operand> outputs;
};

/// Runs one rank's description to its end, with no values and no peers.
RecordedRank record_rank(const Algorithm& algorithm, const RunRequest& request, int rank,
                         Recorder& recorder);

/// What ranks read, by rank and name, in program order.
using Reads = std::map<std::pair<int, std::string>, std::vector<Array>>;

/// A run that has been made, by its sizes and its reads.
Workload workload_of(const Problem& problem, Reads reads);

}  // namespace twinrank::internal
