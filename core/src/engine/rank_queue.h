#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "communicator.h"
#include "twinrank/core/group.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

class World;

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
class RankQueue : public std::enable_shared_from_this<RankQueue> {
 public:
  enum class State : std::uint8_t { runnable, reading, far_ahead, returned };

  RankQueue(World& world, int rank) : world_(&world), rank_(rank) {}

  int rank() const { return rank_; }
  /// Throws Fault once the run is over.
  World& world() const;

  // For the description.

  Group join(GroupIdentity identity, int index);
  /// Gives way to the other ranks if many steps are pending, which bounds the queues' memory.
  void wait_for_room();
  /// The milestone that the next step on `stream` will reach.
  Milestone next_step(int stream) const { return {stream, streams_[stream].submitted + 1}; }
  void submit(Step step);
  void wait_for_compute();
  void mark_returned() { state_ = State::returned; }

  /// Counts memory in program order.
  void hold_memory(std::int64_t size_bytes);
  void release_memory(std::int64_t size_bytes) { memory_bytes_ -= size_bytes; }
  std::int64_t peak_memory_bytes() const { return peak_memory_bytes_; }

  // For the world.

  State state() const { return state_; }
  bool can_continue() const;
  bool is_done() const { return state_ == State::returned && pending_steps() == 0; }
  std::vector<Stream>& streams() { return streams_; }
  const std::vector<Stream>& streams() const { return streams_; }
  bool is_ready(const Step& step) const;
  /// Ends the run for this rank. Tensors that outlive the run keep only this shell alive.
  void close();

 private:
  std::int64_t pending_steps() const;
  int stream_for(const Communicator& communicator);
  void suspend_as(State state);

  World* world_;
  int rank_;
  State state_ = State::runnable;
  std::vector<Stream> streams_{2};
  std::int64_t memory_bytes_ = 0;
  std::int64_t peak_memory_bytes_ = 0;
};

/// Counts one allocation against a rank for as long as the description holds a tensor of it.
class Lease {
 public:
  Lease(RankQueue& queue, std::int64_t size_bytes);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  RankQueue& queue() const { return *queue_; }
  std::int64_t size_bytes() const { return size_bytes_; }

 private:
  std::shared_ptr<RankQueue> queue_;
  std::int64_t size_bytes_;
};

}  // namespace twinrank::internal
