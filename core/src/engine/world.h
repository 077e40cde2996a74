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

/// Whatever carries the ranks' descriptions: fibers, or threads that take turns.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Runs a rank until it is suspended or returns, and rethrows what it throws.
  virtual void resume(int rank) = 0;
  /// Called from within a rank: goes back to whoever resumed it.
  virtual void suspend(int rank) = 0;
};

/// Moves all ranks forward in waves. A wave resumes some descriptions, matches the communication
/// that has become ready, and hands the executor everything that can then run side by side.
class World final : public RankHost {
 public:
  World(int size, Executor& executor, std::optional<std::uint64_t> schedule_seed);

  int size() const override { return static_cast<int>(queues_.size()); }
  RankQueue& queue(int rank) const { return *queues_[rank]; }
  Communicator& communicator(GroupIdentity identity) override;

  /// Returns when every rank is done. Throws Fault for a deadlock or a mismatch.
  void run(Driver& driver);

  std::int64_t lookahead_steps() const override { return lookahead_steps_; }
  bool wants_results() const override { return executor_->wants_results(); }
  void suspend(int rank) override { driver_->suspend(rank); }
  void accept(Step&& step, Stream& stream) override;

  /// Ranks then give way only to read, however many steps they have queued.
  void never_hold_back();
  /// Shows it each step as it is queued.
  void observe(std::function<void(const Step&)> observer) { observer_ = std::move(observer); }

 private:
  void activate(int rank);
  std::vector<int> take_active_ranks();
  bool extend_lookahead();
  void run_wave(std::span<const int> ranks);

  void post_communication(RankQueue& queue);
  Chain take_ready_chain(RankQueue& queue);
  void post_collective(const Step& step);
  void post_exchange(const Step& step);
  void match_messages(Communicator& communicator, int sender, int receiver);
  void finish_communication(Communicator& communicator, int index);

  Executor* executor_;
  Driver* driver_ = nullptr;
  std::function<void(const Step&)> observer_;
  std::optional<Random> shuffler_;
  std::int64_t lookahead_steps_;
  std::vector<std::unique_ptr<RankQueue>> queues_;
  std::map<GroupIdentity, Communicator> communicators_;
  /// Ranks for which something has changed, the most recent last.
  std::vector<int> active_;
  std::vector<bool> is_active_;
  std::vector<MatchedCollective> matched_collectives_;
};

}  // namespace twinrank::internal
