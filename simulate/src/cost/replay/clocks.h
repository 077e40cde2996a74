#pragma once

// The simulated time of each rank's streams. A step is one kernel, wait or communication call on
// one stream. It starts when its stream is free and the steps that it waits for have ended. A
// kernel then takes the time that the cost model gave it. A communication step is *posted*: Traffic
// matches it with the peers' steps, and later says when it ends.

#include <span>
#include <vector>

#include "cost/event_queue.h"
#include "cost/large_vector.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

/// Numbers the streams of all ranks consecutively.
using StreamId = std::uint32_t;
/// Numbers the steps of all ranks in the order in which they end. 0 stands for the start of time.
using StepId = std::uint32_t;

struct EndedStep {
  Picoseconds end{};
  /// The step, on any rank, whose end allowed this one to proceed. Following these links back from
  /// the last step gives the critical path.
  StepId cause = 0;
  StreamId stream = 0;
  trace::Index call_site = 0;
};

class Clocks {
 public:
  struct Stream {
    /// The step that is running or will run next. Null once the stream has finished.
    const trace::Step* next = nullptr;
    std::uint32_t steps_ended = 0;
    int rank = 0;
    StepId cause = 0;
    bool is_busy = false;
    /// For the compute stream: whether the running kernel has been lengthened for its overlap.
    bool is_lengthened = false;
    /// For a communication stream: whether the posted step has been matched with a peer.
    bool is_matched = false;
    Picoseconds started{};
  };

  struct Rank {
    const trace::Program* program = nullptr;
    /// The rank's streams are [first_stream, end_stream), and the first is its compute stream.
    StreamId first_stream = 0;
    StreamId end_stream = 0;
    /// How many of the rank's communication steps are posted, and how many of those are matched.
    int posted = 0;
    int transferring = 0;
    StepId last_step = 0;
    /// The three durations below cover the time up to this instant.
    Picoseconds accounted{};
    Picoseconds compute{};
    Picoseconds exposed_communication{};
    /// How long communication has been posted during the running kernel.
    Picoseconds overlap{};
    /// Above 1 for a straggler.
    double time_factor = 1;
    internal::Random jitter{0};
  };

  /// Starts the first `ranks` ranks. `kernel_times` has the time of each of the trace's kernels.
  /// Throws ResourceError if the ranks' steps would not fit in memory.
  Clocks(const internal::TraceData& trace, std::span<const Picoseconds> kernel_times,
         const Cluster& cluster, int ranks, bool keeps_starts, EventQueue& events);

  /// Handles a `compute_ends` or `communication_ends` event.
  void handle(const Event& event);
  /// Takes one of the streams whose communication step has just become ready.
  std::optional<StreamId> take_posted();
  /// Records that the stream's posted step has met a peer, so that the rank now counts as
  /// communicating and no longer as waiting.
  void note_matched(StreamId id);
  /// Schedules the end of a stream's communication step.
  void end_at(StreamId id, Picoseconds time, StepId cause);

  bool all_done() const;
  const LargeVector<Stream>& streams() const { return streams_; }
  const LargeVector<Rank>& ranks() const { return ranks_; }
  const LargeVector<EndedStep>& history() const { return history_; }
  /// When each step of the history started. Empty unless `keeps_starts` was set.
  const std::vector<Picoseconds>& starts() const { return starts_; }

 private:
  void add_elapsed_time(Rank& rank);
  void start_ready_steps(Rank& rank);
  bool is_ready(const Rank& rank, const trace::Step& step) const;
  void start_compute(Rank& rank, const trace::Step& step);
  void end_step(Rank& rank, StreamId id);

  std::span<const Picoseconds> kernel_times_;
  const Cluster* cluster_;
  EventQueue* events_;
  LargeVector<Rank> ranks_;
  LargeVector<Stream> streams_;
  std::vector<StreamId> posted_;
  LargeVector<EndedStep> history_ = LargeVector<EndedStep>(1);
  std::vector<Picoseconds> starts_;
};

}  // namespace twinrank::simulate
