// Finds the deadlocks and mismatched calls in a recorded trace. Each rank's recorded steps (its
// program) are fed to World, the scheduler that also matches a live run's communication. A fault
// in a saved trace therefore gets the same report as in the live run.

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/world.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/trace.h"

namespace twinrank {
namespace {

using internal::Operand;

/// An executor that does nothing, since matching communication needs no tensor values.
class NoOpExecutor final : public internal::Executor {
 public:
  void compute(std::span<internal::ComputeTask> /*tasks*/) override {}
  void run_collectives(std::span<const internal::MatchedCollective> /*collectives*/) override {}
  void transfer(const internal::Transfer& /*transfer*/) override {}
};

Operand operand_without_values(const TensorType& type) {
  return Operand(std::make_shared<internal::Value>(internal::Value{type}));
}

/// `row` is the type of one row of the input, which is all that a trace stores of its shape.
op::AllToAll all_to_all_of(const trace::Collective& collective, const TensorType& row) {
  const Shape shape = row.shape.with_leading(collective.send_rows.total_rows());
  return {collective.send_rows.rows_by_member(), collective.receive_rows.rows_by_member(),
          operand_without_values({row.dtype, shape})};
}

/// Turns a recorded collective back into the engine's operation. Outputs are left out, since
/// members need to agree only about their inputs.
op::Collective operation_of(const trace::Collective& collective, const Operand& x) {
  switch (collective.kind) {
    case Collective::all_reduce:
      return op::AllReduce{collective.reduction, x};
    case Collective::reduce:
      return op::AllReduce{.reduction = collective.reduction, .x = x, .root = collective.root};
    case Collective::all_gather:
      return op::AllGather{x};
    case Collective::reduce_scatter:
      return op::ReduceScatter{collective.reduction, x};
    case Collective::broadcast:
      return op::Broadcast{collective.root, x};
    case Collective::all_to_all:
    case Collective::send_recv:  // Never occurs: a trace stores sends as exchanges.
      break;
  }
  return all_to_all_of(collective, x.type());
}

/// Plays the part of every rank's host, by submitting the rank's recorded steps to the World. It
/// submits a stream's next step only once the previous one has finished, so at most one step per
/// stream is in memory, however long the program is. The steps' waits keep the streams in order.
class ProgramFeeder final : public internal::Driver {
 public:
  ProgramFeeder(const internal::TraceData& trace, internal::World& world)
      : trace_(&trace), world_(&world), ranks_(trace.world_size()) {
    for (const TensorType& type : trace.types) operands_.push_back(operand_without_values(type));
    for (int rank = 0; rank < trace.world_size(); ++rank) set_up_rank(rank);
  }

  void resume(int rank) override {
    internal::RankQueue& queue = world_->queue(rank);
    std::vector<trace::StreamCursor>& next_steps = ranks_[rank].next_steps;
    while (finish_local_steps(rank)) {
    }
    bool has_more = false;
    for (int stream = 0; stream < std::ssize(next_steps); ++stream) {
      trace::StreamCursor& next = next_steps[stream];
      if (next.step() != nullptr && next.step()->communicates() &&
          queue.streams()[stream].pending.empty()) {
        queue.submit(step_of(next, rank, queue.next_step(stream)));
        next.advance();
      }
      has_more |= next.step() != nullptr;
    }
    if (!has_more) queue.mark_returned();
  }

  /// Never called, because `resume` returns instead of blocking.
  void suspend(int /*rank*/) override {}

 private:
  /// Directions round a ring. A shift sends forward, and receives from behind.
  static constexpr int kForward = 1;
  static constexpr int kBackward = -1;

  struct Membership {
    internal::Communicator* communicator;
    int index;
  };

  struct RankState {
    /// For each stream, the next step to submit.
    std::vector<trace::StreamCursor> next_steps;
    /// One for each of the program's groups.
    std::vector<Membership> groups;
  };

  void set_up_rank(int rank) {
    const trace::Program& program = trace_->program_of(rank);
    world_->queue(rank).streams().resize(program.streams.size());
    for (const trace::Stream& stream : program.streams) {
      ranks_[rank].next_steps.push_back(program.start_of(stream));
    }
    for (const trace::Group& group : program.groups) {
      auto [identity, index] = group.seen_from(rank);
      ranks_[rank].groups.push_back({&world_->communicator(std::move(identity)), index});
    }
  }

  /// Kernels and waits need no peer, so those that are ready are only counted as finished. Returns
  /// whether there were any.
  bool finish_local_steps(int rank) {
    std::vector<internal::Stream>& streams = world_->queue(rank).streams();
    const trace::Program& program = trace_->program_of(rank);
    bool has_moved = false;
    for (std::size_t stream = 0; stream < streams.size(); ++stream) {
      if (program.streams[stream].communicates) continue;
      trace::StreamCursor& next = ranks_[rank].next_steps[stream];
      const auto has_ended = [&](const trace::Wait& wait) {
        return streams[wait.stream].finished >= next.steps_awaited(wait);
      };
      while (next.step() != nullptr &&
             std::ranges::all_of(program.waits_of(*next.step()), has_ended)) {
        streams[stream].finished = ++streams[stream].submitted;
        next.advance();
        has_moved = true;
      }
    }
    return has_moved;
  }

  /// The engine's form of a recorded communication step, whose completion event is `end`.
  internal::Step step_of(const trace::StreamCursor& cursor, int rank,
                         internal::StreamEvent end) const {
    const trace::Step& recorded = *cursor.step();
    const trace::Program& program = trace_->program_of(rank);
    const trace::CallSite& call = trace_->call_sites[recorded.call_site];
    internal::Step step{.name = call.function.c_str(),
                        .site = {call.file.c_str(), call.line},
                        .rank = rank,
                        .end = end};
    for (const trace::Wait& wait : program.waits_of(recorded)) {
      step.waits.push_back({static_cast<int>(wait.stream), cursor.steps_awaited(wait)});
    }
    if (recorded.kind == trace::Step::Kind::collective) {
      const trace::Collective& collective = program.collectives[recorded.detail];
      set_group(step, collective.group);
      step.operation = operation_of(collective, operands_[collective.type]);
    } else {
      const trace::Exchange& exchange = program.exchanges[recorded.detail];
      set_group(step, exchange.group);
      step.operation = op::Exchange{
          .sends = messages_of(program.sends_of(exchange), exchange.is_relative(), kForward, step),
          .receives =
              messages_of(program.receives_of(exchange), exchange.is_relative(), kBackward, step)};
    }
    return step;
  }

  void set_group(internal::Step& step, trace::Index group) const {
    const Membership& membership = ranks_[step.rank].groups[group];
    step.communicator = membership.communicator;
    step.group = membership.communicator->identity;
    step.group_rank = membership.index;
  }

  /// A relative exchange stores each peer as a distance from this rank, to be taken in `direction`.
  /// Other exchanges store the peer's index in the group.
  op::Messages messages_of(std::span<const trace::Message> recorded, bool is_relative,
                           int direction, const internal::Step& step) const {
    const int size = step.group->members.size();
    op::Messages messages;
    for (const auto& [peer, type] : recorded) {
      const int index = is_relative ? (step.group_rank + size + (direction * peer)) % size : peer;
      messages.push_back({index, operands_[type]});
    }
    std::ranges::stable_sort(messages, {}, &op::Message::peer);
    return messages;
  }

  const internal::TraceData* trace_;
  internal::World* world_;
  /// One for each of the trace's types.
  std::vector<Operand> operands_;
  std::vector<RankState> ranks_;
};

/// A rough forecast of the memory needed: one pending step for each stream of each rank, and as
/// much again for each of the rank's groups, where it has a slot in the communicator.
void require_room_to_diagnose(const internal::TraceData& trace) {
  double streams_and_groups = 0;
  for (int rank = 0; rank < trace.world_size(); ++rank) {
    const trace::Program& program = trace.program_of(rank);
    streams_and_groups += static_cast<double>(program.streams.size() + program.groups.size());
  }
  internal::require_memory("matching every rank's communication takes about",
                           streams_and_groups * sizeof(internal::Step), "use fewer ranks");
}

}  // namespace

void Trace::diagnose() const {
  require_room_to_diagnose(*data_);
  NoOpExecutor executor;
  internal::World world(world_size(), executor, /*schedule_seed=*/std::nullopt);
  ProgramFeeder feeder(*data_, world);
  world.run(feeder);
}

}  // namespace twinrank
