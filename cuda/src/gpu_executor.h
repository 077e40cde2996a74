#pragma once

#include <map>
#include <vector>

#include "machine.h"
#include "operations/value_checks.h"
#include "transport/collectives.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::cuda {

/// Queues one run's steps on the GPUs. Every process runs every rank's description, and so is
/// handed the same steps in the same order, but queues only those of its own ranks.
class GpuExecutor final : public internal::Executor {
 public:
  GpuExecutor(Machine& machine, const Placement& placement, Arithmetic arithmetic);

  /// All ranks move in one wave, so that a ring's messages go out together.
  int threads() const override { return placement_.world_size; }

  void compute(std::span<internal::Chain> chains) override;
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override;
  void transfer(const internal::Transfer& transfer) override;

  std::vector<Array> to_host(std::span<const internal::RankTensor> tensors) override;

  /// Waits for all that was handed over.
  void finish();
  /// Throws Fault if a kernel met a value that it cannot take. For after `finish`.
  void raise_failed_checks();

  const internal::Reads& reads() const { return reads_; }

 private:
  /// What is kept of a step once core has dropped it.
  struct Part {
    explicit Part(const internal::Step& step)
        : activity(Activity::of(step)), end(step.end), waits(step.waits) {}

    Activity activity;
    internal::StreamEvent end;
    decltype(internal::Step::waits) waits;
  };

  /// Messages of one channel that do not depend on each other, and their steps.
  struct Batch {
    const Channel* channel;
    std::vector<Part> parts;
    std::vector<Message> messages;
  };

  const Channel& channel_of(const internal::Step& step);
  Route route_for(const Channel& channel, const Activity& activity);

  void queue_step(const internal::Step& step);
  void answer_reads(std::span<const internal::Step> steps);

  bool follows_a_batched_step(const internal::Step& step) const;
  void queue_batches();
  /// Calls `queue(route)` between the waits of the parts and their ends.
  template <typename Queue>
  void communicate(const Channel& channel, std::span<const Part> parts, const Queue& queue);

  void make_wait(cudaStream_t stream, const Part& part);
  void set_ticket(const Part& part, Ticket ticket);

  Machine& machine_;
  Placement placement_;
  Arithmetic arithmetic_;
  ValueChecks checks_;
  std::map<const internal::GroupIdentity*, const Channel*> channels_;
  /// [rank][stream][step - 1], for local ranks.
  std::vector<std::vector<std::vector<Ticket>>> tickets_;
  std::vector<Batch> batches_;
  /// For each rank that has a step in a batch: which.
  std::map<int, internal::StreamEvent> batched_steps_;
  internal::Reads reads_;
};

}  // namespace twinrank::cuda
