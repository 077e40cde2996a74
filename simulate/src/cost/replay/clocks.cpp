// Advances each rank's streams from one step (a kernel, a wait or a communication call) to the
// next, and divides each rank's time into compute and exposed communication.

#include "cost/replay/clocks.h"

#include <algorithm>
#include <limits>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::simulate {
namespace {

/// Prefetches the cache line at `address`, and the two beside it. A prefetch never faults.
void prefetch_around(const void* address) {
  constexpr std::ptrdiff_t kCacheLineBytes = 64;
  for (const std::ptrdiff_t offset : {-kCacheLineBytes, std::ptrdiff_t{0}, kCacheLineBytes}) {
    const std::intptr_t line = reinterpret_cast<std::intptr_t>(address) + offset;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array.
    __builtin_prefetch(reinterpret_cast<const void*>(line));
  }
  // Without this, GCC sees a function with no side effects and removes its calls.
  asm volatile("");
}

/// Returns how many steps the simulated ranks run. Throws InputError if those steps or their
/// messages are past a limit, and ResourceError if the ranks would not fit in memory.
std::int64_t checked_step_count(const internal::TraceData& trace, const Symmetry& symmetry,
                                bool keeps_timeline) {
  const int ranks = symmetry.clocks();
  constexpr std::string_view kRemedy =
      "use fewer ranks, or whole pods of a cluster with no jitter or stragglers";
  // About what Clocks, History and Traffic keep for each stream and each group of a rank.
  constexpr double kStreamBytes = 256;
  std::int64_t steps = 0;
  double messages = 0;
  double size_bytes = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const trace::Program& program = trace.program_of(symmetry.rank_of(rank));
    steps += program.steps_run();
    for (const trace::Group& group : program.groups) {
      messages += static_cast<double>(group.message_count);
    }
    size_bytes +=
        kStreamBytes * static_cast<double>(program.streams.size() + program.groups.size());
  }
  trace::require_few_messages(ranks, messages);
  const std::string need =
      fmt::format("{} ranks must each be simulated, and their {} steps", ranks, steps);
  if (steps >= std::numeric_limits<StepId>::max()) {
    internal::refuse("{} pass the limit of {}; {}", need, std::numeric_limits<StepId>::max(),
                     kRemedy);
  }
  internal::require_memory(need + " take", size_bytes, kRemedy);
  if (keeps_timeline) {
    size_bytes += static_cast<double>(steps) * (sizeof(EndedStep) + sizeof(StepStart));
    internal::require_memory(need + ", with a timeline, take", size_bytes,
                             "leave out the timeline, or use fewer ranks");
  }
  return steps;
}

}  // namespace

Clocks::Clocks(const internal::TraceData& trace, std::span<const Picoseconds> kernel_times,
               const Cluster& cluster, const Symmetry& symmetry, const Options& options,
               EventQueue* events)
    : kernel_times_(kernel_times),
      cluster_(&cluster),
      events_(events),
      issue_time_(options.issue_time),
      history_(trace.call_sites.size(), checked_step_count(trace, symmetry, options.keeps_timeline),
               options.keeps_timeline) {
  const int ranks = symmetry.clocks();
  ranks_.reserve(ranks);
  if (options.spans != nullptr) options.spans->assign(trace.programs.size(), {});
  for (int clock = 0; clock < ranks; ++clock) {
    const int rank = symmetry.rank_of(clock);
    const trace::Program& program = trace.program_of(rank);
    const auto first = static_cast<StreamId>(streams_.size());
    for (const trace::Stream& stream : program.streams) {
      streams_.push_back(
          {.next = program.start_of(stream), .rank = clock, .communicates = stream.communicates});
    }
    ranks_.push_back({.program = &program,
                      .first_stream = first,
                      .end_stream = static_cast<StreamId>(streams_.size()),
                      .jitter = internal::Random(cluster.seed, "jitter", rank)});
    if (options.spans != nullptr && rank == program.first_rank) {
      std::vector<StepSpan>& spans = (*options.spans)[trace.program_of_rank[rank]];
      spans.resize(program.steps.size());
      ranks_.back().spans = spans.data();
    }
  }
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.kind == SlowPart::Kind::gpu && part.rank < ranks)
      ranks_[part.rank].time_factor /= part.speed;
  }
  for (Rank& rank : ranks_) start_ready_steps(rank);
}

/// Adds the time since the last call to the rank's compute or exposed communication. It must be
/// called before any change to what the rank's streams are doing.
void Clocks::add_elapsed_time(Rank& rank, Picoseconds now) {
  const Picoseconds elapsed = now - std::exchange(rank.now, now);
  if (rank.computing != kNoStream) {
    rank.compute += elapsed;
    if (rank.posted > 0) rank.overlap += elapsed;
  } else if (rank.transferring > 0) {
    rank.exposed_communication += elapsed;
  }
}

bool Clocks::is_ready(const Rank& rank, const trace::StreamCursor& next) const {
  const trace::Step& step = *next.step();
  // The simulator needed such a wait to get values, but a GPU would not have waited.
  if (step.kind == trace::Step::Kind::untimed_wait) return true;
  return std::ranges::all_of(rank.program->waits_of(step), [&](const trace::Wait& wait) {
    return streams_[rank.first_stream + wait.stream].steps_ended >= next.steps_awaited(wait);
  });
}

Picoseconds Clocks::host_time_before(const Rank& rank, const trace::Step& step) const {
  return issue_time_ * (&step - rank.program->steps.data());
}

/// Whether the host has launched the stream's next step. If not, an event will say when it has.
bool Clocks::is_issued(const Rank& rank, StreamId id) {
  if (issue_time_.count() == 0) return true;
  Stream& stream = streams_[id];
  const Picoseconds issued = rank.host_origin + host_time_before(rank, *stream.next.step());
  if (issued <= rank.now) return true;
  if (!std::exchange(stream.awaits_host, true))
    events_->push({issued, id, Event::Kind::host_issues});
  return false;
}

void Clocks::start_ready_steps(Rank& rank) {
  StreamId chosen = kNoStream;
  for (StreamId id = rank.first_stream; id < rank.end_stream; ++id) {
    Stream& stream = streams_[id];
    const bool is_free = stream.communicates ? !stream.is_busy : rank.computing == kNoStream;
    if (!is_free || stream.next.step() == nullptr || !is_ready(rank, stream.next) ||
        !is_issued(rank, id)) {
      continue;
    }
    stream.cause = rank.last_step;
    stream.started = rank.now;
    if (stream.communicates) {
      stream.is_busy = true;
      ++rank.posted;
      if (events_ != nullptr) posted_.push_back(id);
    } else {
      chosen = id;
    }
  }
  if (chosen != kNoStream) start_compute(rank, chosen);
}

void Clocks::start_compute(Rank& rank, StreamId id) {
  const trace::Step& step = *streams_[id].next.step();
  streams_[id].is_busy = true;
  rank.computing = id;
  if (issue_time_.count() > 0 && step.kind != trace::Step::Kind::untimed_wait) {
    // A launch blocks once CUDA's queue is full, so the host is never further ahead than this.
    constexpr int kMostQueuedSteps = 1024;
    const int lead = step.kind == trace::Step::Kind::synchronize ? 0 : kMostQueuedSteps;
    rank.host_origin =
        std::max(rank.host_origin, rank.now - host_time_before(rank, step) - (issue_time_ * lead));
  }
  double factor = rank.time_factor;
  // The random draw has a mean of 0 and a standard deviation of 1.
  if (cluster_->jitter > 0) factor *= 1 + (cluster_->jitter * rank.jitter.bell());
  rank.overlap = {};
  const bool is_kernel = step.kind == trace::Step::Kind::kernel;
  const Picoseconds nominal_time = is_kernel ? kernel_times_[step.detail] : Picoseconds{};
  schedule_kernel_end(rank, in_seconds(nominal_time) * factor);
}

void Clocks::schedule_kernel_end(Rank& rank, double seconds) {
  rank.kernel_end = after(rank.now, seconds);
  if (events_ != nullptr) {
    events_->push({rank.kernel_end, rank.computing, Event::Kind::compute_ends});
  }
}

std::optional<StreamId> Clocks::take_posted() {
  if (posted_.empty()) return std::nullopt;
  const StreamId id = posted_.back();
  posted_.pop_back();
  return id;
}

void Clocks::note_matched(StreamId id, Picoseconds now) {
  if (std::exchange(streams_[id].is_matched, true)) return;
  Rank& rank = ranks_[streams_[id].rank];
  add_elapsed_time(rank, now);
  ++rank.transferring;
}

void Clocks::end_at(StreamId id, Picoseconds time, StepId cause) {
  streams_[id].cause = cause;
  events_->push({time, id, Event::Kind::communication_ends});
}

void Clocks::handle(const Event& event) {
  if (event.kind == Event::Kind::communication_ends) {
    end_now(event.subject, event.time, streams_[event.subject].cause);
    return;
  }
  Rank& rank = ranks_[streams_[event.subject].rank];
  if (event.kind == Event::Kind::compute_ends) {
    end_kernel(rank);
  } else {
    streams_[event.subject].awaits_host = false;
    add_elapsed_time(rank, event.time);
    start_ready_steps(rank);
  }
}

void Clocks::run_kernels_until(int rank, Picoseconds time) {
  Rank& clock = ranks_[rank];
  while (streams_[clock.first_stream].is_busy && clock.kernel_end <= time) end_kernel(clock);
}

void Clocks::run_kernels_until_posted(StreamId id) {
  Rank& rank = ranks_[streams_[id].rank];
  while (!streams_[id].is_busy && streams_[rank.first_stream].is_busy) end_kernel(rank);
}

void Clocks::end_now(StreamId id, Picoseconds time, StepId cause) {
  Rank& rank = ranks_[streams_[id].rank];
  add_elapsed_time(rank, time);
  --rank.posted;
  --rank.transferring;
  streams_[id].cause = cause;
  end_step(rank, id);
}

void Clocks::prefetch_steps(int rank) const {
  const Rank& clock = ranks_[rank];
  prefetch(clock.program->waits);
  prefetch(clock.program->exchanges);
  for (StreamId id = clock.first_stream; id < clock.end_stream; ++id) {
    if (const trace::Step* step = streams_[id].next.step()) prefetch_around(step);
  }
}

void Clocks::prefetch_waits(int rank) const {
  const Rank& clock = ranks_[rank];
  for (StreamId id = clock.first_stream; id < clock.end_stream; ++id) {
    if (const trace::Step* step = streams_[id].next.step())
      prefetch_around(clock.program->waits_of(*step).data());
  }
}

void Clocks::end_kernel(Rank& rank) {
  add_elapsed_time(rank, rank.kernel_end);
  Stream& stream = streams_[rank.computing];
  if (stream.is_lengthened || rank.overlap.count() == 0) {
    end_step(rank, std::exchange(rank.computing, kNoStream));
    return;
  }
  // NCCL's kernel takes SMs from compute as soon as it is launched, even while it waits for peers.
  // So a kernel is lengthened, once, in proportion to the time that communication was posted.
  stream.is_lengthened = true;
  schedule_kernel_end(rank, in_seconds(rank.overlap) * cluster_->gpu.overlap_slowdown);
}

void Clocks::end_step(Rank& rank, StreamId id) {
  Stream& stream = streams_[id];
  rank.last_step =
      history_.add({rank.now, stream.cause, stream.next.step()->call_site}, {stream.started, id});
  if (rank.spans != nullptr)
    rank.spans[stream.next.step() - rank.program->steps.data()] = {stream.started, rank.now};
  stream.next.advance();
  ++stream.steps_ended;
  stream.is_busy = stream.is_lengthened = stream.is_matched = false;
  start_ready_steps(rank);
}

void Clocks::compact_history(std::vector<StepId*> other_roots) {
  std::vector<StepId*> roots = std::move(other_roots);
  roots.reserve(roots.size() + streams_.size() + ranks_.size());
  for (Stream& stream : streams_) {
    if (stream.is_busy) roots.push_back(&stream.cause);
  }
  for (Rank& rank : ranks_) roots.push_back(&rank.last_step);
  history_.compact(roots);
}

bool Clocks::all_done() const {
  return std::ranges::all_of(streams_,
                             [](const Stream& stream) { return stream.next.step() == nullptr; });
}

}  // namespace twinrank::simulate
