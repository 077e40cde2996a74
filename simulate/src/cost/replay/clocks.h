#pragma once

// The ranks' streams in time. It starts each step when what it waits for has ended, and times
// compute itself. Communication is posted, and ends when an event says so.

#include <vector>

#include "cost/event_queue.h"
#include "cost/large_vector.h"
#include "cost/replay/program.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::simulate {

/// Counts the streams of all ranks.
using StreamId = std::uint32_t;
/// Counts the steps in the order in which they end. 0 stands for the start.
using StepId = std::uint32_t;

struct EndedStep {
  Picoseconds end{};
  /// The step, on any rank, whose end let it go on.
  StepId cause = 0;
  StreamId stream = 0;
  std::uint32_t label = 0;
};

class Clocks {
 public:
  struct Stream {
    const Instruction* next = nullptr;
    const Instruction* end = nullptr;
    std::uint32_t steps_ended = 0;
    int rank = 0;
    StepId cause = 0;
    bool is_busy = false;
    /// Compute has had its slowdown added. Communication has met a peer.
    bool is_under_way = false;
    Picoseconds started{};
  };

  struct Rank {
    const Program* program = nullptr;
    StreamId first_stream = 0;
    StreamId end_stream = 0;
    /// Of its communication steps.
    int posted = 0;
    int under_way = 0;
    StepId last_step = 0;
    /// These three count up to here.
    Picoseconds accounted{};
    Picoseconds compute{};
    Picoseconds exposed_communication{};
    /// Of the present compute step.
    Picoseconds overlap{};
    double slowness = 1;
    internal::Random jitter{0};
  };

  /// Starts the first `ranks` ranks. Throws ResourceError if their steps would not fit in memory.
  Clocks(const Recording& recording, const Cluster& cluster, int ranks, bool keeps_starts,
         EventQueue& events);

  void handle(const Event& event);
  /// A stream whose communication has become ready.
  std::optional<StreamId> take_posted();
  void note_under_way(StreamId id);
  /// Queues the end of a stream's communication.
  void end_at(StreamId id, Picoseconds time, StepId cause);

  bool all_done() const;
  const LargeVector<Stream>& streams() const { return streams_; }
  const LargeVector<Rank>& ranks() const { return ranks_; }
  const LargeVector<EndedStep>& history() const { return history_; }
  /// Beside the history, if they are kept.
  const std::vector<Picoseconds>& starts() const { return starts_; }

 private:
  void account(Rank& rank);
  void start_ready_steps(Rank& rank);
  bool is_ready(const Rank& rank, const Instruction& instruction) const;
  void start_compute(Rank& rank, const Instruction& instruction);
  void end_step(Rank& rank, StreamId id);

  const Cluster* cluster_;
  EventQueue* events_;
  LargeVector<Rank> ranks_;
  LargeVector<Stream> streams_;
  std::vector<StreamId> posted_;
  LargeVector<EndedStep> history_ = LargeVector<EndedStep>(1);
  std::vector<Picoseconds> starts_;
};

}  // namespace twinrank::simulate
