// One rank's streams of steps (queued operations), and when the rank's host code blocks on them.

#include "rank_queue.h"

#include <algorithm>
#include <utility>

namespace twinrank::internal {

RankQueue::RankQueue(RankHost& host, int rank)
    : host_(&host),
      rank_(rank),
      memory_(std::make_shared<MemoryTracker>(MemoryTracker{.queue = this})) {}

// Tensors that outlive the run keep the tracker alive, and must not reach the run through it.
RankQueue::~RankQueue() {
  memory_->queue = nullptr;
  memory_->recorder = nullptr;
}

Group RankQueue::join(GroupIdentity identity, int index) {
  Communicator& communicator = host_->communicator(std::move(identity));
  return {*this, communicator, index, stream_for(communicator)};
}

int RankQueue::stream_for(const Communicator& communicator) {
  if (!communicator.identity->own_stream) return kSharedCommunicationStream;
  // A group with its own stream gets it the first time that this rank joins the group.
  const auto index = std::ranges::find(streams_, &communicator, &Stream::owner) - streams_.begin();
  if (index == std::ssize(streams_)) streams_.push_back({.owner = &communicator});
  return static_cast<int>(index);
}

void RankQueue::wait_for_room() {
  if (pending_steps() >= host_->lookahead_steps()) suspend_as(State::queue_full);
}

void RankQueue::submit(Step&& step) {
  Stream& stream = streams_[step.end.stream];
  ++stream.submitted;
  step.number = submitted_++;
  host_->accept(std::move(step), stream);
}

void RankQueue::wait_for_compute() { suspend_as(State::awaiting_compute); }

void RankQueue::suspend_as(State state) {
  state_ = state;
  host_->suspend(rank_);
  state_ = State::runnable;
}

bool RankQueue::can_continue() const {
  switch (state_) {
    case State::runnable:
      return true;
    case State::awaiting_compute:
      return streams_[kComputeStream].pending.empty();
    case State::queue_full:
      // Waiting until the queue is half empty saves a fiber switch for every step.
      return pending_steps() <= host_->lookahead_steps() / 2;
    case State::returned:
      break;
  }
  return false;
}

bool RankQueue::is_ready(const Step& step) const {
  return std::ranges::all_of(step.waits, [&](const StreamEvent& event) {
    return streams_[event.stream].finished >= event.steps;
  });
}

std::int64_t RankQueue::pending_steps() const {
  std::int64_t steps = 0;
  for (const Stream& stream : streams_) steps += stream.submitted - stream.finished;
  return steps;
}

}  // namespace twinrank::internal
