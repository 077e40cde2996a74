#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "communicator.h"
#include "twinrank/core/group.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

struct Stream;

/// What a rank's queue belongs to: a whole world, or a recording of that rank alone.
class RankHost {
 public:
  virtual ~RankHost() = default;

  virtual int size() const = 0;
  virtual Communicator& communicator(GroupIdentity identity) = 0;
  virtual std::int64_t lookahead_steps() const = 0;
  virtual void suspend(int rank) = 0;
  /// Has the step carried out, at once or from the stream's pending ones.
  virtual void accept(Step&& step, Stream& stream) = 0;
  virtual bool wants_results() const { return false; }
  /// The description has learnt this digit of its rank.
  virtual void note_question(Axis /*axis*/) {}
};

struct Stream {
  /// Submitted and not yet finished, in program order.
  std::list<Step> pending;
  std::int64_t submitted = 0;
  std::int64_t finished = 0;
  /// Whether the first pending step waits for its peers.
  bool posted = false;
  /// The one group that uses the stream, unless it is one of the two that every rank has.
  const Communicator* owner = nullptr;
};

/// One rank's side of the push interface: a description submits steps, and waits only to read.
class RankQueue {
 public:
  enum class State : std::uint8_t { runnable, reading, far_ahead, returned };

  RankQueue(RankHost& host, int rank);
  ~RankQueue() { memory_->queue = nullptr; }
  RankQueue(const RankQueue&) = delete;
  RankQueue& operator=(const RankQueue&) = delete;

  int rank() const { return rank_; }
  RankHost& host() const { return *host_; }
  const std::shared_ptr<MemoryTracker>& memory() const { return memory_; }

  // For the description.

  Group join(GroupIdentity identity, int index);
  /// Gives way to the other ranks if many steps are pending, which bounds the queues' memory.
  void wait_for_room();
  /// The event that the next step on `stream` will reach.
  StreamEvent next_step(int stream) const { return {stream, streams_[stream].submitted + 1}; }
  void submit(Step&& step);
  void wait_for_compute();
  void note_question(Axis axis) { host_->note_question(axis); }
  void mark_returned() { state_ = State::returned; }
  /// Steps and faults then bear this name, in place of that of the function that queues them.
  void name_calls(const char* name) { name_of_calls_ = name; }
  const char* name_of_calls() const { return name_of_calls_; }

  // For the world.

  State state() const { return state_; }
  bool can_continue() const;
  bool is_done() const { return state_ == State::returned && pending_steps() == 0; }
  std::vector<Stream>& streams() { return streams_; }
  const std::vector<Stream>& streams() const { return streams_; }
  bool is_ready(const Step& step) const;

 private:
  std::int64_t pending_steps() const;
  int stream_for(const Communicator& communicator);
  void suspend_as(State state);

  RankHost* host_;
  int rank_;
  State state_ = State::runnable;
  std::int64_t submitted_ = 0;
  const char* name_of_calls_ = nullptr;
  std::vector<Stream> streams_{2};
  std::shared_ptr<MemoryTracker> memory_;
};

}  // namespace twinrank::internal
