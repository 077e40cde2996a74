#pragma once

// The GPU back end's Executor. The core library runs each rank's description (the function that
// defines the algorithm), matches the ranks' communication, and passes the resulting steps to this
// class. A step is one operation on one rank.

#include <map>
#include <vector>

#include "operations/value_checks.h"
#include "runtime.h"
#include "transport/collectives.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::cuda {

/// Queues one run's steps on the GPUs. Every process runs every rank's description, so all
/// processes see the same steps in the same order. Each process queues only the steps of its own
/// ranks.
class GpuExecutor final : public internal::Executor {
 public:
  GpuExecutor(Runtime& runtime, const Placement& placement, Arithmetic arithmetic);

  /// Asks core to advance all ranks together, so that a ring's messages form one NCCL group.
  int threads() const override { return placement_.world_size; }

  void compute(std::span<internal::ComputeTask> tasks) override;
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override;
  void transfer(const internal::Transfer& transfer) override;

  std::vector<Array> to_host(std::span<const internal::RankTensor> tensors) override;

  /// Waits for every step that core has given to this executor.
  void finish();
  /// Throws Fault if a kernel found an invalid index. Call `finish` first.
  void raise_failed_checks();

  /// The values that the ranks have copied to the host with `read`.
  const internal::Reads& reads() const { return reads_; }

 private:
  /// The fields of a step that are still needed after core has destroyed the step.
  struct StepInfo {
    explicit StepInfo(const internal::Step& step)
        : activity(Activity::of(step)), end(step.end), waits(step.waits) {}

    Activity activity;
    internal::StreamEvent end;
    decltype(internal::Step::waits) waits;
  };

  /// Independent point-to-point messages within one group of ranks, and the steps that they belong
  /// to. The messages are launched together, between one ncclGroupStart and ncclGroupEnd.
  struct Batch {
    const GroupComm* comm;
    std::vector<StepInfo> steps;
    std::vector<Message> messages;
  };

  const GroupComm& comm_of(const internal::Step& step);
  CommContext context_for(const GroupComm& comm, const Activity& activity);

  void queue_step(const internal::Step& step);
  void answer_reads(std::span<const internal::Step> steps);

  bool follows_a_batched_step(const internal::Step& step) const;
  /// Launches every batch in `batches_`, and empties the list.
  void flush_batches();
  /// Makes the group's streams wait for the steps' dependencies, calls `queue(context)` to launch
  /// the communication, and records the steps' end events.
  template <typename Queue>
  void communicate(const GroupComm& comm, std::span<const StepInfo> steps, const Queue& queue);

  /// Makes `stream` wait for the steps that this step depends on, on its rank's other streams.
  void stream_wait(cudaStream_t stream, const StepInfo& info);
  void set_end_event(const StepInfo& info, EventId id);

  Runtime& runtime_;
  Placement placement_;
  Arithmetic arithmetic_;
  ValueChecks checks_;
  std::map<const internal::GroupIdentity*, const GroupComm*> comms_;
  /// The event that ends each step of a local rank, indexed [rank][stream][step - 1].
  std::vector<std::vector<std::vector<EventId>>> end_events_;
  std::vector<Batch> batches_;
  /// For each rank with a step in `batches_`, that step's stream and number.
  std::map<int, internal::StreamEvent> batched_steps_;
  internal::Reads reads_;
};

}  // namespace twinrank::cuda
