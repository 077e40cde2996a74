#pragma once

// A rank's streams, and the interface to whatever runs them. A step is one queued operation. The
// description is the rank's host code, which queues the steps.

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "communicator.h"
#include "twinrank/core/group.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

struct Stream;

/// The owner of a rank's queue: the World that schedules all ranks, or an object that runs this
/// rank alone in order to record it.
class RankHost {
 public:
  virtual ~RankHost() = default;

  /// The world size.
  virtual int size() const = 0;
  virtual Communicator& communicator(GroupIdentity identity) = 0;
  /// How many unfinished steps a rank may have before it yields to other ranks.
  virtual std::int64_t lookahead_steps() const = 0;
  virtual void suspend(int rank) = 0;
  /// Takes a submitted step, either to finish it at once or to add it to `stream.pending`.
  virtual void accept(Step&& step, Stream& stream) = 0;
  /// Whether each step must list its outputs in `Step::results`.
  virtual bool wants_results() const { return false; }
  /// The description has asked for its index on this mesh axis, so its later steps may differ from
  /// those of the other ranks on the axis.
  virtual void note_index_query(Axis /*axis*/) {}
};

/// Like a CUDA stream: its steps run one after another.
struct Stream {
  /// The steps that are submitted and not yet finished, in program order.
  std::list<Step> pending;
  std::int64_t submitted = 0;
  std::int64_t finished = 0;
  /// Whether the first pending step has been posted to its communicator, and waits for peers.
  bool posted = false;
  /// The group that has this stream to itself. Null for the compute stream and the shared
  /// communication stream.
  const Communicator* owner = nullptr;
};

/// One rank's streams. The description submits steps without waiting for them, as a host launches
/// kernels, and the World takes them off. The description blocks only to read a tensor.
class RankQueue {
 public:
  enum class State : std::uint8_t {
    runnable,
    /// Blocked until the compute stream is empty, as when it reads a tensor.
    awaiting_compute,
    /// Blocked because it has too many unfinished steps.
    queue_full,
    /// The description has returned, but its steps may still be pending.
    returned
  };

  RankQueue(RankHost& host, int rank);
  ~RankQueue();
  RankQueue(const RankQueue&) = delete;
  RankQueue& operator=(const RankQueue&) = delete;

  int rank() const { return rank_; }
  RankHost& host() const { return *host_; }
  const std::shared_ptr<MemoryTracker>& memory() const { return memory_; }

  // Called by the description.

  /// This rank's handle to a group, in which it has the given index.
  Group join(GroupIdentity identity, int index);
  /// Yields to the other ranks if many steps are pending, which bounds the queues' memory.
  void wait_for_room();
  /// The event that will mark the end of the next step on `stream`.
  StreamEvent next_step(int stream) const { return {stream, streams_[stream].submitted + 1}; }
  void submit(Step&& step);
  void wait_for_compute();
  void note_index_query(Axis axis) { host_->note_index_query(axis); }
  void mark_returned() { state_ = State::returned; }
  /// Later steps and faults get this name, in place of the name of the C++ function that queues
  /// them. A PyTorch user then sees `isend` and not `exchange`.
  void override_call_name(const char* name) { call_name_override_ = name; }
  const char* call_name_override() const { return call_name_override_; }

  // Called by the World.

  State state() const { return state_; }
  /// Whether resuming the description would let it make progress.
  bool can_continue() const;
  bool is_done() const { return state_ == State::returned && pending_steps() == 0; }
  std::vector<Stream>& streams() { return streams_; }
  const std::vector<Stream>& streams() const { return streams_; }
  /// Whether everything that the step waits for on other streams has finished.
  bool is_ready(const Step& step) const;

 private:
  std::int64_t pending_steps() const;
  int stream_for(const Communicator& communicator);
  void suspend_as(State state);

  RankHost* host_;
  int rank_;
  State state_ = State::runnable;
  std::int64_t submitted_ = 0;
  const char* call_name_override_ = nullptr;
  /// The compute stream, the shared communication stream, and then any that groups own.
  std::vector<Stream> streams_ = std::vector<Stream>(kSharedCommunicationStream + 1);
  std::shared_ptr<MemoryTracker> memory_;
};

}  // namespace twinrank::internal
