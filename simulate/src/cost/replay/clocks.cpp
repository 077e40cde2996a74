#include "cost/replay/clocks.h"

#include <algorithm>
#include <limits>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::simulate {
namespace {

void require_room_for(std::int64_t steps, int ranks) {
  constexpr std::string_view kRemedy =
      "use fewer ranks, or whole pods of a cluster with no jitter or slow parts";
  const std::string need =
      fmt::format("{} ranks need a clock each, and their {} steps", ranks, steps);
  internal::require_memory(need + " take",
                           static_cast<double>(steps) * (sizeof(EndedStep) + sizeof(Picoseconds)),
                           kRemedy);
  if (steps >= std::numeric_limits<StepId>::max()) {
    throw ResourceError(fmt::format("{} pass the limit of {}; {}", need,
                                    std::numeric_limits<StepId>::max(), kRemedy));
  }
}

}  // namespace

Clocks::Clocks(const Recording& recording, const Cluster& cluster, int ranks, bool keeps_starts,
               EventQueue& events)
    : cluster_(&cluster), events_(&events), starts_(keeps_starts ? 1 : 0) {
  std::int64_t steps = 0;
  ranks_.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const Program& program = recording.program_of(rank);
    const auto first = static_cast<StreamId>(streams_.size());
    for (const std::vector<Instruction>& stream : program.streams) {
      streams_.push_back(
          {.next = stream.data(), .end = stream.data() + stream.size(), .rank = rank});
      steps += std::ssize(stream);
    }
    ranks_.push_back({.program = &program,
                      .first_stream = first,
                      .end_stream = static_cast<StreamId>(streams_.size()),
                      .jitter = internal::Random(cluster.seed, "jitter", rank)});
  }
  require_room_for(steps, ranks);
  history_.reserve(steps + 1);
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.kind == SlowPart::Kind::gpu && part.rank < ranks)
      ranks_[part.rank].slowness /= part.speed;
  }
  for (Rank& rank : ranks_) start_ready_steps(rank);
}

void Clocks::account(Rank& rank) {
  const Picoseconds elapsed = events_->now() - std::exchange(rank.accounted, events_->now());
  if (streams_[rank.first_stream].is_busy) {
    rank.compute += elapsed;
    if (rank.posted > 0) rank.overlap += elapsed;
  } else if (rank.under_way > 0) {
    rank.exposed_communication += elapsed;
  }
}

bool Clocks::is_ready(const Rank& rank, const Instruction& instruction) const {
  return std::ranges::all_of(
      std::span(rank.program->waits).subspan(instruction.first_wait, instruction.waits),
      [&](const Wait& wait) {
        return streams_[rank.first_stream + wait.stream].steps_ended >= wait.steps;
      });
}

void Clocks::start_ready_steps(Rank& rank) {
  for (StreamId id = rank.first_stream; id < rank.end_stream; ++id) {
    Stream& stream = streams_[id];
    if (stream.is_busy || stream.next == stream.end || !is_ready(rank, *stream.next)) continue;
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

void Clocks::start_compute(Rank& rank, const Instruction& instruction) {
  double factor = rank.slowness;
  if (cluster_->jitter > 0) factor *= 1 + (cluster_->jitter * rank.jitter.bell());
  rank.overlap = {};
  events_->push({after(events_->now(), in_seconds(Picoseconds(instruction.detail)) * factor),
                 rank.first_stream, Event::Kind::compute_ends});
}

std::optional<StreamId> Clocks::take_posted() {
  if (posted_.empty()) return std::nullopt;
  const StreamId id = posted_.back();
  posted_.pop_back();
  return id;
}

void Clocks::note_under_way(StreamId id) {
  if (std::exchange(streams_[id].is_under_way, true)) return;
  Rank& rank = ranks_[streams_[id].rank];
  account(rank);
  ++rank.under_way;
}

void Clocks::end_at(StreamId id, Picoseconds time, StepId cause) {
  streams_[id].cause = cause;
  events_->push({time, id, Event::Kind::communication_ends});
}

void Clocks::handle(const Event& event) {
  Stream& stream = streams_[event.subject];
  Rank& rank = ranks_[stream.rank];
  account(rank);
  if (event.kind == Event::Kind::communication_ends) {
    --rank.posted;
    --rank.under_way;
  } else if (!stream.is_under_way && rank.overlap.count() > 0) {
    // NCCL's kernel holds its multiprocessors from its launch, whether or not its peers are there.
    stream.is_under_way = true;
    events_->push({after(event.time, in_seconds(rank.overlap) * cluster_->gpu.overlap_slowdown),
                   event.subject, event.kind});
    return;
  }
  end_step(rank, event.subject);
}

void Clocks::end_step(Rank& rank, StreamId id) {
  Stream& stream = streams_[id];
  rank.last_step = history_.size();
  history_.push_back({events_->now(), stream.cause, id, stream.next->label});
  if (!starts_.empty()) starts_.push_back(stream.started);
  ++stream.next;
  ++stream.steps_ended;
  stream.is_busy = stream.is_under_way = false;
  start_ready_steps(rank);
}

bool Clocks::all_done() const {
  return std::ranges::all_of(streams_,
                             [](const Stream& stream) { return stream.next == stream.end; });
}

}  // namespace twinrank::simulate
