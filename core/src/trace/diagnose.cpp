// Finds a trace's deadlocks and mismatches. The programs are fed to the same World that matches a
// live run's communication, so a saved fault gets the live run's report, word for word.

#include <memory>
#include <numeric>
#include <vector>

#include "engine/world.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/trace.h"

namespace twinrank {
namespace {

using internal::Operand;

class NoValues final : public internal::Executor {
 public:
  void compute(std::span<internal::ComputeTask> /*tasks*/) override {}
  void run_collectives(std::span<const internal::MatchedCollective> /*collectives*/) override {}
  void transfer(const internal::Transfer& /*transfer*/) override {}
};

Operand operand_without_values(const TensorType& type) {
  return Operand(std::make_shared<internal::Value>(internal::Value{type}));
}

op::AllToAll all_to_all_of(const trace::Collective& collective, const TensorType& row,
                           int members) {
  op::AllToAll all_to_all;
  for (int peer = 0; peer < members; ++peer) {
    all_to_all.send_rows.push_back(collective.rows_to(peer));
    all_to_all.receive_rows.push_back(collective.rows_from(peer));
  }
  const std::int64_t rows = std::reduce(all_to_all.send_rows.begin(), all_to_all.send_rows.end());
  all_to_all.x = operand_without_values({row.dtype, row.shape.with_leading(rows)});
  return all_to_all;
}

/// Outputs are left out, since members need to agree only about their inputs.
op::Collective operation_of(const trace::Collective& collective, const Operand& x, int members) {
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
    case Collective::send_recv:  // A trace has exchanges in its place.
      break;
  }
  return all_to_all_of(collective, x.type(), members);
}

/// Submits a stream's next step only once its last one has finished, so a rank holds at most one
/// step a stream however long its program is. The steps' waits keep the order between streams.
class ProgramFeeder final : public internal::Driver {
 public:
  ProgramFeeder(const internal::TraceData& trace, internal::World& world)
      : trace_(&trace), world_(&world), ranks_(trace.world_size()) {
    for (const TensorType& type : trace.types) operands_.push_back(operand_without_values(type));
    for (int rank = 0; rank < trace.world_size(); ++rank) start(rank);
  }

  void resume(int rank) override {
    internal::RankQueue& queue = world_->queue(rank);
    std::vector<const trace::Step*>& next_steps = ranks_[rank].next_steps;
    bool has_more = false;
    for (int stream = 0; stream < std::ssize(next_steps); ++stream) {
      const trace::Step*& next = next_steps[stream];
      if (next != nullptr && queue.streams()[stream].pending.empty()) {
        queue.submit(step_of(*next, rank, queue.next_step(stream)));
        next = next->next_on_stream();
      }
      has_more |= next != nullptr;
    }
    if (!has_more) queue.mark_returned();
  }

  /// Nothing here ever waits inside `resume`.
  void suspend(int /*rank*/) override {}

 private:
  struct Membership {
    internal::Communicator* communicator;
    int index;
  };

  struct RankState {
    /// One for each stream.
    std::vector<const trace::Step*> next_steps;
    /// One for each of the program's groups.
    std::vector<Membership> groups;
  };

  void start(int rank) {
    const trace::Program& program = trace_->program_of(rank);
    world_->queue(rank).streams().resize(program.streams.size());
    for (const trace::Stream& stream : program.streams) {
      ranks_[rank].next_steps.push_back(program.first_step_of(stream));
    }
    for (const trace::Group& group : program.groups) {
      auto [identity, index] = group.seen_from(rank);
      ranks_[rank].groups.push_back({&world_->communicator(std::move(identity)), index});
    }
  }

  internal::Step step_of(const trace::Step& recorded, int rank, internal::StreamEvent end) const {
    const trace::Program& program = trace_->program_of(rank);
    const trace::CallSite& call = trace_->call_sites[recorded.call_site];
    internal::Step step{.name = call.function.c_str(),
                        .site = {call.file.c_str(), call.line},
                        .rank = rank,
                        .end = end};
    for (const trace::Wait& wait : program.waits_of(recorded)) {
      step.waits.push_back({static_cast<int>(wait.stream), wait.steps});
    }
    if (recorded.kind == trace::Step::Kind::collective) {
      const trace::Collective& collective = program.collectives[recorded.detail];
      join(step, collective.group);
      step.operation =
          operation_of(collective, operands_[collective.type], step.group->members.size());
    } else if (recorded.kind == trace::Step::Kind::exchange) {
      const trace::Exchange& exchange = program.exchanges[recorded.detail];
      join(step, exchange.group);
      step.operation = op::Exchange{
          messages_of(program.sends_of(exchange), exchange.is_shift ? 1 : 0, step),
          messages_of(program.receives_of(exchange), exchange.is_shift ? -1 : 0, step)};
    }
    return step;
  }

  void join(internal::Step& step, trace::Index group) const {
    const Membership& membership = ranks_[step.rank].groups[group];
    step.communicator = membership.communicator;
    step.group = membership.communicator->identity;
    step.group_rank = membership.index;
  }

  /// A shift stores distances, which point forward for sends (`direction` is 1) and backward for
  /// receives (-1). Other exchanges store the peers themselves (0).
  op::Messages messages_of(std::span<const trace::Message> recorded, int direction,
                           const internal::Step& step) const {
    const int size = step.group->members.size();
    op::Messages messages;
    for (const auto& [peer, type] : recorded) {
      messages.push_back(
          {direction == 0 ? peer : (step.group_rank + size + (direction * peer)) % size,
           operands_[type]});
    }
    return messages;
  }

  const internal::TraceData* trace_;
  internal::World* world_;
  /// One for each of the trace's types.
  std::vector<Operand> operands_;
  std::vector<RankState> ranks_;
};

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
  NoValues executor;
  internal::World world(world_size(), executor, std::nullopt);
  ProgramFeeder feeder(*data_, world);
  world.run(feeder);
}

}  // namespace twinrank
