#include "twinrank/core/internal/run.h"

#include <new>

#include "call.h"
#include "digesting_executor.h"
#include "fibers.h"
#include "twinrank/core/internal/format.h"
#include "world.h"

namespace twinrank::internal {
namespace {

Named<Operand> describe_with(const Algorithm& algorithm, const RunRequest& request,
                             RankQueue& queue) {
  Tensors inputs;
  for (const auto& [name, input] : request.inputs(queue.rank())) {
    inputs.emplace(name, Call::adopt(queue, input.type, input.storage));
  }
  Named<Operand> outputs;
  for (const auto& [name, tensor] : algorithm.describe(Rank(queue), request.parameters, inputs)) {
    if (!tensor) throw Fault(fmt::format("output '{}' holds no tensor; leave it out", name));
    outputs.emplace(name, Call::operand_of(tensor));
  }
  return outputs;
}

/// Rethrows the current exception as one of twinrank's errors, with the rank in its message.
[[noreturn]] void rethrow_for_rank(int rank) {
  const auto placed = [&](std::string_view what) { return fmt::format("rank {}: {}", rank, what); };
  try {
    throw;
  } catch (const Unwind&) {
    throw;
  } catch (const InputError& error) {
    throw InputError(placed(error.what()));
  } catch (const ResourceError& error) {
    throw ResourceError(placed(error.what()));
  } catch (const std::bad_alloc&) {
    throw ResourceError(placed("out of memory; use smaller sizes or fewer ranks"));
  } catch (const std::exception& error) {
    throw Fault(placed(error.what()));
  } catch (...) {
    throw Fault(placed("the description threw something that is not a std::exception"));
  }
}

Named<Operand> describe_rank(const Algorithm& algorithm, const RunRequest& request,
                             RankQueue& queue) {
  try {
    return describe_with(algorithm, request, queue);
  } catch (...) {
    rethrow_for_rank(queue.rank());
  }
}

/// Hosts one rank with no peers. Each step counts as finished as soon as the recorder has seen it,
/// so the rank never waits, and needs no fiber.
class SingleRankHost final : public RankHost {
 public:
  SingleRankHost(int world_size, int rank, Recorder& recorder)
      : world_size_(world_size), recorder_(&recorder), queue_(*this, rank) {
    queue_.memory()->recorder = &recorder;
  }

  RankQueue& queue() { return queue_; }

  int size() const override { return world_size_; }
  Communicator& communicator(GroupIdentity identity) override {
    auto& [key, communicator] = *communicators_.try_emplace(std::move(identity)).first;
    communicator.identity = &key;
    return communicator;
  }
  std::int64_t lookahead_steps() const override { return 1; }
  void suspend(int /*rank*/) override {}
  void accept(Step&& step, Stream& stream) override {
    ++stream.finished;
    recorder_->note_step(step);
  }
  void note_index_query(Axis axis) override { recorder_->note_index_query(axis); }

 private:
  int world_size_;
  Recorder* recorder_;
  std::map<GroupIdentity, Communicator> communicators_;
  RankQueue queue_;
};

}  // namespace

Named<Operand> record_rank(const Algorithm& algorithm, const RunRequest& request, int rank,
                           Recorder& recorder) {
  SingleRankHost host(request.world_size, rank, recorder);
  return describe_rank(algorithm, request, host.queue());
}

RunOutcome run_description(const Algorithm& algorithm, const RunRequest& request,
                           Executor& executor) {
  RunOutcome outcome{.outputs = std::vector<Named<Operand>>(request.world_size)};
  std::optional<DigestingExecutor> digesting;
  World world(request.world_size,
              request.digests ? digesting.emplace(executor, request.world_size) : executor,
              request.schedule_seed);
  Fibers fibers(request.world_size, [&](int rank) {
    RankQueue& queue = world.queue(rank);
    outcome.outputs[rank] = describe_rank(algorithm, request, queue);
    queue.mark_returned();
  });
  world.run(fibers);
  if (digesting) outcome.operations = digesting->finish();
  return outcome;
}

}  // namespace twinrank::internal
