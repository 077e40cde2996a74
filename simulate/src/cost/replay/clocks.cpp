// Advances each rank's streams from one step (a kernel, a wait or a communication call) to the
// next, and divides each rank's time into compute and exposed communication.

#include "cost/replay/clocks.h"

#include <algorithm>
#include <limits>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::simulate {
namespace {

/// Throws ResourceError if the history of all steps would not fit in memory, or in a StepId.
void require_room_for(const internal::TraceData& trace, int ranks, std::int64_t steps) {
  constexpr std::string_view kRemedy =
      "use fewer ranks, or whole pods of a cluster with no jitter or stragglers";
  // About what Clocks and Traffic keep for each stream and each group of a rank.
  constexpr double kStreamBytes = 128;
  const std::string need =
      fmt::format("{} ranks must each be simulated, and their {} steps", ranks, steps);
  double size_bytes = static_cast<double>(steps) * (sizeof(EndedStep) + sizeof(Picoseconds));
  for (int rank = 0; rank < ranks; ++rank) {
    const trace::Program& program = trace.program_of(rank);
    size_bytes +=
        kStreamBytes * static_cast<double>(program.streams.size() + program.groups.size());
  }
  internal::require_memory(need + " take", size_bytes, kRemedy);
  if (steps >= std::numeric_limits<StepId>::max()) {
    throw ResourceError(fmt::format("{} pass the limit of {}; {}", need,
                                    std::numeric_limits<StepId>::max(), kRemedy));
  }
}

}  // namespace

Clocks::Clocks(const internal::TraceData& trace, std::span<const Picoseconds> kernel_times,
               const Cluster& cluster, int ranks, bool keeps_starts, EventQueue& events)
    : kernel_times_(kernel_times),
      cluster_(&cluster),
      events_(&events),
      // Entry 0 stands for the start of time, as in `history_`. An empty list records nothing.
      starts_(keeps_starts ? 1 : 0) {
  std::int64_t steps = 0;
  for (int rank = 0; rank < ranks; ++rank) steps += std::ssize(trace.program_of(rank).steps);
  require_room_for(trace, ranks, steps);
  history_.reserve(steps + 1);
  ranks_.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const trace::Program& program = trace.program_of(rank);
    const auto first = static_cast<StreamId>(streams_.size());
    for (const trace::Stream& stream : program.streams) {
      streams_.push_back({.next = program.first_step_of(stream), .rank = rank});
    }
    ranks_.push_back({.program = &program,
                      .first_stream = first,
                      .end_stream = static_cast<StreamId>(streams_.size()),
                      .jitter = internal::Random(cluster.seed, "jitter", rank)});
  }
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.kind == SlowPart::Kind::gpu && part.rank < ranks)
      ranks_[part.rank].time_factor /= part.speed;
  }
  for (Rank& rank : ranks_) start_ready_steps(rank);
}

/// Adds the time since the last call to the rank's compute or exposed communication. It must be
/// called before any change to what the rank's streams are doing.
void Clocks::add_elapsed_time(Rank& rank) {
  const Picoseconds elapsed = events_->now() - std::exchange(rank.accounted, events_->now());
  if (streams_[rank.first_stream].is_busy) {
    rank.compute += elapsed;
    if (rank.posted > 0) rank.overlap += elapsed;
  } else if (rank.transferring > 0) {
    rank.exposed_communication += elapsed;
  }
}

bool Clocks::is_ready(const Rank& rank, const trace::Step& step) const {
  // The simulator needed such a wait to get values, but a GPU would not have waited.
  if (step.kind == trace::Step::Kind::untimed_wait) return true;
  return std::ranges::all_of(rank.program->waits_of(step), [&](const trace::Wait& wait) {
    return streams_[rank.first_stream + wait.stream].steps_ended >= wait.steps;
  });
}

void Clocks::start_ready_steps(Rank& rank) {
  for (StreamId id = rank.first_stream; id < rank.end_stream; ++id) {
    Stream& stream = streams_[id];
    if (stream.is_busy || stream.next == nullptr || !is_ready(rank, *stream.next)) continue;
    stream.is_busy = true;
    stream.cause = rank.last_step;
    stream.started = events_->now();
    if (id == rank.first_stream) {
      start_compute(rank, *stream.next);
    } else {
      ++rank.posted;
      posted_.push_back(id);
    }
  }
}

void Clocks::start_compute(Rank& rank, const trace::Step& step) {
  double factor = rank.time_factor;
  // The random draw has a mean of 0 and a standard deviation of 1.
  if (cluster_->jitter > 0) factor *= 1 + (cluster_->jitter * rank.jitter.bell());
  rank.overlap = {};
  const bool is_kernel = step.kind == trace::Step::Kind::kernel;
  const Picoseconds nominal_time = is_kernel ? kernel_times_[step.detail] : Picoseconds{};
  events_->push({after(events_->now(), in_seconds(nominal_time) * factor), rank.first_stream,
                 Event::Kind::compute_ends});
}

std::optional<StreamId> Clocks::take_posted() {
  if (posted_.empty()) return std::nullopt;
  const StreamId id = posted_.back();
  posted_.pop_back();
  return id;
}

void Clocks::note_matched(StreamId id) {
  if (std::exchange(streams_[id].is_matched, true)) return;
  Rank& rank = ranks_[streams_[id].rank];
  add_elapsed_time(rank);
  ++rank.transferring;
}

void Clocks::end_at(StreamId id, Picoseconds time, StepId cause) {
  streams_[id].cause = cause;
  events_->push({time, id, Event::Kind::communication_ends});
}

void Clocks::handle(const Event& event) {
  Stream& stream = streams_[event.subject];
  Rank& rank = ranks_[stream.rank];
  add_elapsed_time(rank);
  if (event.kind == Event::Kind::communication_ends) {
    --rank.posted;
    --rank.transferring;
  } else if (!stream.is_lengthened && rank.overlap.count() > 0) {
    // NCCL's kernel takes SMs from compute as soon as it is launched, even while it waits for
    // peers. So a kernel is lengthened, once, in proportion to the time that communication was
    // posted.
    stream.is_lengthened = true;
    events_->push({after(event.time, in_seconds(rank.overlap) * cluster_->gpu.overlap_slowdown),
                   event.subject, event.kind});
    return;
  }
  end_step(rank, event.subject);
}

void Clocks::end_step(Rank& rank, StreamId id) {
  Stream& stream = streams_[id];
  rank.last_step = history_.size();
  history_.push_back({events_->now(), stream.cause, id, stream.next->call_site});
  if (!starts_.empty()) starts_.push_back(stream.started);
  stream.next = stream.next->next_on_stream();
  ++stream.steps_ended;
  stream.is_busy = stream.is_lengthened = stream.is_matched = false;
  start_ready_steps(rank);
}

bool Clocks::all_done() const {
  return std::ranges::all_of(streams_, [](const Stream& stream) { return stream.next == nullptr; });
}

}  // namespace twinrank::simulate
