// Runs an algorithm's description, which is the function that each rank runs: on all ranks together
// to compute values, or on one rank alone to record the steps (operations) that it queues.

#include "twinrank/core/internal/run.h"

#include <new>

#include "call.h"
#include "digesting_executor.h"
#include "fibers.h"
#include "twinrank/core/internal/format.h"
#include "world.h"

namespace twinrank::internal {
namespace {

/// Wraps the rank's inputs as tensors, calls the description, and returns its outputs.
Named<Operand> call_description(const Algorithm& algorithm, const RunRequest& request,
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
  const auto with_rank = [&](std::string_view what) {
    return fmt::format("rank {}: {}", rank, what);
  };
  try {
    throw;
  } catch (const Unwind&) {
    // Not an error of this rank: its fiber is being destroyed.
    throw;
  } catch (const InputError& error) {
    throw InputError(with_rank(error.what()));
  } catch (const ResourceError& error) {
    throw ResourceError(with_rank(error.what()));
  } catch (const std::bad_alloc&) {
    throw ResourceError(with_rank("out of memory; use smaller sizes or fewer ranks"));
  } catch (const std::exception& error) {
    throw Fault(with_rank(error.what()));
  } catch (...) {
    throw Fault(with_rank("the description threw something that is not a std::exception"));
  }
}

Named<Operand> describe_rank(const Algorithm& algorithm, const RunRequest& request,
                             RankQueue& queue) {
  try {
    return call_description(algorithm, request, queue);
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
  /// No step is ever unfinished, so any positive limit would do.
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
  if (request.digests) digesting.emplace(executor, request.world_size);
  World world(request.world_size, digesting ? *digesting : executor, request.schedule_seed);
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
