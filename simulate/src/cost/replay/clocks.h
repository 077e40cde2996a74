#pragma once

// The simulated time of each rank's streams. A step is one kernel, wait or communication call on
// one stream. It starts when its stream is free and the steps that it waits for have ended. A
// kernel then takes the time that the cost model gave it. A communication step is *posted*: Traffic
// matches it with the peers' steps, and later says when it ends.
//
// A script may have kernels on several CUDA streams. Each is taken to fill the GPU, so they run one
// at a time, and a side stream's go first. Its steps also cannot start before its host issues them.

#include <span>
#include <vector>

#include "cost/event_queue.h"
#include "cost/large_vector.h"
#include "cost/network/symmetry.h"
#include "cost/replay/history.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/trace/program.h"

namespace twinrank::simulate {

constexpr StreamId kNoStream = ~StreamId{0};

/// When a step ran. A communication step starts when its rank posts it.
struct StepSpan {
  Picoseconds start{};
  Picoseconds end{};
};
/// For each of a trace's programs, the span of each step on the program's first rank.
using StepSpans = std::vector<std::vector<StepSpan>>;

class Clocks {
 public:
  struct Options {
    bool keeps_timeline = false;
    /// The host's time to issue one step, or 0 if it is never late. The programs must have no
    /// loops.
    Picoseconds issue_time{};
    /// Gets the spans, unless it is null.
    StepSpans* spans = nullptr;
  };

  struct Stream {
    /// The step that is running or will run next.
    trace::StreamCursor next;
    std::uint32_t steps_ended = 0;
    int rank = 0;
    StepId cause = 0;
    bool is_busy = false;
    bool communicates = false;
    /// Whether a `host_issues` event is queued for it.
    bool awaits_host = false;
    /// For a compute stream: whether the running kernel has been lengthened for its overlap.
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
    /// The stream whose step has the GPU.
    StreamId computing = kNoStream;
    /// How many of the rank's communication steps are posted, and how many of those are matched.
    int posted = 0;
    int transferring = 0;
    StepId last_step = 0;
    /// The rank's present time. The three durations below cover the time up to it.
    Picoseconds now{};
    Picoseconds compute{};
    Picoseconds exposed_communication{};
    /// How long communication has been posted during the running kernel.
    Picoseconds overlap{};
    /// When the running kernel ends, unless it is lengthened then.
    Picoseconds kernel_end{};
    /// Above 1 for a straggler.
    double time_factor = 1;
    internal::Random jitter{0};
    /// The host issues the program's nth step at this time, plus n times `Options::issue_time`.
    Picoseconds host_origin{};
    StepSpan* spans = nullptr;
  };

  /// Starts the simulated ranks, which this class numbers by their clocks. `kernel_times` has the
  /// time of each of the trace's kernels. The ends of steps are queued in `events`. If that is
  /// null, the caller moves each rank on by itself, with `run_kernels_until`. Throws InputError or
  /// ResourceError if there is too much to simulate.
  Clocks(const internal::TraceData& trace, std::span<const Picoseconds> kernel_times,
         const Cluster& cluster, const Symmetry& symmetry, const Options& options,
         EventQueue* events);

  /// Handles a `compute_ends`, `communication_ends` or `host_issues` event.
  void handle(const Event& event);
  /// Takes one of the streams whose communication step has just become ready.
  std::optional<StreamId> take_posted();
  /// Records that the stream's posted step has met a peer, so that the rank now counts as
  /// communicating and no longer as waiting.
  void note_matched(StreamId id, Picoseconds now);
  /// Schedules the end of a stream's communication step.
  void end_at(StreamId id, Picoseconds time, StepId cause);

  // For a replay with no event queue:

  /// Ends the rank's kernels that end by `time`.
  void run_kernels_until(int rank, Picoseconds time);
  /// Ends the rank's kernels until the stream has posted a step, or no kernel is left to run.
  void run_kernels_until_posted(StreamId id);
  /// Ends the stream's communication step. The rank's kernels must have been run until `time`.
  void end_now(StreamId id, Picoseconds time, StepId cause);

  /// These prefetch the steps near the rank's next ones, and those steps' waits.
  void prefetch_steps(int rank) const;
  void prefetch_waits(int rank) const;

  /// Compacts the history. `other_roots` must point to every StepId that is in use elsewhere.
  void compact_history(std::vector<StepId*> other_roots = {});

  bool all_done() const;
  const LargeVector<Stream>& streams() const { return streams_; }
  const LargeVector<Rank>& ranks() const { return ranks_; }
  const History& history() const { return history_; }

 private:
  static void add_elapsed_time(Rank& rank, Picoseconds now);
  void start_ready_steps(Rank& rank);
  bool is_ready(const Rank& rank, const trace::StreamCursor& next) const;
  bool is_issued(const Rank& rank, StreamId id);
  Picoseconds host_time_before(const Rank& rank, const trace::Step& step) const;
  void start_compute(Rank& rank, StreamId id);
  void schedule_kernel_end(Rank& rank, double seconds);
  void end_kernel(Rank& rank);
  void end_step(Rank& rank, StreamId id);

  std::span<const Picoseconds> kernel_times_;
  const Cluster* cluster_;
  EventQueue* events_;
  Picoseconds issue_time_;
  LargeVector<Rank> ranks_;
  LargeVector<Stream> streams_;
  std::vector<StreamId> posted_;
  History history_;
};

}  // namespace twinrank::simulate
