#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "communicator.h"
#include "rank_queue.h"
#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::internal {

/// Runs the ranks' host code, one rank at a time: twinrank's own algorithms on fibers, or the
/// recorded steps of a trace.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Runs a rank until it is suspended or returns, and rethrows what it throws.
  virtual void resume(int rank) = 0;
  /// Called from within a rank, to return control to the caller of `resume`.
  virtual void suspend(int rank) = 0;
};

/// The engine's scheduler. It advances the ranks in waves: a wave resumes a few ranks, matches the
/// communication that has become ready, and gives the executor everything that can then run in
/// parallel. Messages match as in NCCL, so the order of waves never changes a result.
class World final : public RankHost {
 public:
  World(int size, Executor& executor, std::optional<std::uint64_t> schedule_seed);

  int size() const override { return static_cast<int>(queues_.size()); }
  RankQueue& queue(int rank) const { return *queues_[rank]; }
  Communicator& communicator(GroupIdentity identity) override;

  /// Returns when every rank is done. Throws Fault for a deadlock or a mismatch.
  void run(Driver& driver);

  // The parts of `run`, for ranks that queue steps between the calls.

  /// Something has changed that may let the rank make progress.
  void activate(int rank);
  /// Returns when nothing can move. Throws Fault for a mismatch.
  void advance(Driver& driver);
  /// Throws Fault for a deadlock, unless every rank is done.
  void require_done() const;

  std::int64_t lookahead_steps() const override { return lookahead_steps_; }
  bool wants_results() const override { return executor_->wants_results(); }
  void suspend(int rank) override { driver_->suspend(rank); }
  void accept(Step&& step, Stream& stream) override;

  /// The lookahead is how many unfinished steps (queued operations) a rank may have before it must
  /// yield. After this call there is no such limit, and a rank yields only to wait for a result.
  void remove_lookahead_limit();
  /// `observer` is called with each step as it is queued.
  void observe(std::function<void(const Step&)> observer) { observer_ = std::move(observer); }

 private:
  std::vector<int> take_active_ranks();
  bool extend_lookahead();
  void run_wave(std::span<const int> ranks);

  void post_communication(RankQueue& queue);
  ComputeTask take_ready_task(RankQueue& queue);
  void post_collective(const Step& step);
  void post_exchange(const Step& step);
  void match_messages(Communicator& communicator, int sender, int receiver);
  void finish_communication(Communicator& communicator, int index);

  Executor* executor_;
  Driver* driver_ = nullptr;
  std::function<void(const Step&)> observer_;
  /// Set if the schedule is randomised.
  std::optional<Random> shuffler_;
  std::int64_t lookahead_steps_;
  std::vector<std::unique_ptr<RankQueue>> queues_;
  std::map<GroupIdentity, Communicator> communicators_;
  /// The ranks that may be able to make progress. The most recently activated is taken first,
  /// since its tensors are the likeliest to be in the cache.
  std::vector<int> active_;
  std::vector<bool> is_active_;
  std::vector<MatchedCollective> matched_collectives_;
};

}  // namespace twinrank::internal
