// The scheduler's loop, and the matching of communication. It uses these terms:
//
// - A step is one queued operation. Ranks queue steps on their streams, as a host launches kernels.
// - A communication step is posted once it is first on its stream and its inputs are ready. It then
//   waits in its communicator for the peers' steps.
// - A rank is active if something has changed that may let it make progress.
// - A wave is one iteration of the loop, in which a few active ranks advance.
// - A compute task is consecutive compute steps of one rank, which the executor gets together.
// - The lookahead is how many unfinished steps a rank may have before it must yield.
//
// With a schedule seed, the lookahead, the choice of ranks and the length of compute tasks are all
// random. Tests use that to show that no result depends on the schedule.

#include "world.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "faults.h"

namespace twinrank::internal {
namespace {

/// Enough to give the executor several compute steps of a rank at a time.
constexpr std::int64_t kLookaheadSteps = 16;
/// More steps than memory could hold.
constexpr std::int64_t kUnlimitedLookaheadSteps = std::int64_t{1} << 48;
/// Enough ranks to balance the threads' load. With more, a wave no longer fits in the caches.
constexpr std::int64_t kWaveRanksPerThread = 8;

const op::Exchange* exchange_at(const Communicator::Slot& slot) {
  return slot.posted == nullptr ? nullptr : std::get_if<op::Exchange>(&slot.posted->operation);
}

/// The range of positions of the messages for `peer` that are still unmatched. `messages` is sorted
/// by peer, and `matched` has a flag for each message.
template <typename Flags>
std::pair<std::size_t, std::size_t> unmatched_for(int peer, const op::Messages& messages,
                                                  const Flags& matched) {
  const auto range = std::ranges::equal_range(messages, peer, {}, &op::Message::peer);
  const auto flags = matched.begin() + (range.begin() - messages.begin());
  const auto end = flags + std::ssize(range);
  // Messages to one peer match in order, so the matched ones come first. This runs once for each
  // message, so a linear scan would make a large exchange quadratic.
  const auto first = std::partition_point(flags, end, std::identity());
  return {static_cast<std::size_t>(first - matched.begin()),
          static_cast<std::size_t>(end - matched.begin())};
}

}  // namespace

World::World(int size, Executor& executor, std::optional<std::uint64_t> schedule_seed)
    : executor_(&executor), is_active_(size) {
  if (schedule_seed) {
    shuffler_.emplace(*schedule_seed);
    lookahead_steps_ = 1 + shuffler_->below(2 * kLookaheadSteps);
  } else {
    lookahead_steps_ = kLookaheadSteps;
  }
  queues_.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    queues_.push_back(std::make_unique<RankQueue>(*this, rank));
  }
  // The active ranks are a stack, so this order makes rank 0 run first.
  for (int rank = size - 1; rank >= 0; --rank) activate(rank);
}

Communicator& World::communicator(GroupIdentity identity) {
  const auto [entry, is_new] = communicators_.try_emplace(std::move(identity));
  if (is_new) {
    entry->second.identity = &entry->first;
    entry->second.slots.resize(entry->first.members.size());
  }
  return entry->second;
}

void World::run(Driver& driver) {
  advance(driver);
  require_done();
}

void World::advance(Driver& driver) {
  driver_ = &driver;
  while (!active_.empty() || extend_lookahead()) run_wave(take_active_ranks());
}

void World::require_done() const {
  if (!std::ranges::all_of(queues_, &RankQueue::is_done)) report_deadlock(*this);
}

void World::accept(Step&& step, Stream& stream) {
  if (observer_) observer_(step);
  stream.pending.push_back(std::move(step));
}

void World::remove_lookahead_limit() { lookahead_steps_ = kUnlimitedLookaheadSteps; }

void World::activate(int rank) {
  if (is_active_[rank]) return;
  is_active_[rank] = true;
  active_.push_back(rank);
}

std::vector<int> World::take_active_ranks() {
  std::int64_t count = std::min(std::ssize(active_), kWaveRanksPerThread * executor_->threads());
  if (shuffler_) count = 1 + shuffler_->below(count);
  std::vector<int> ranks(count);
  for (int& rank : ranks) {
    if (shuffler_) std::swap(active_.back(), active_[shuffler_->below(std::ssize(active_))]);
    rank = active_.back();
    active_.pop_back();
    is_active_[rank] = false;
  }
  return ranks;
}

/// The lookahead must never cause a deadlock. So when nothing else can move, it is doubled, and the
/// ranks that were waiting for room go on. Returns whether any rank was waiting for room.
bool World::extend_lookahead() {
  if (lookahead_steps_ >= kUnlimitedLookaheadSteps) return false;
  for (int rank = size() - 1; rank >= 0; --rank) {
    if (queue(rank).state() == RankQueue::State::queue_full) activate(rank);
  }
  lookahead_steps_ *= 2;
  return !active_.empty();
}

/// Communication comes before compute, so that the compute which waited for it runs in the same
/// wave.
void World::run_wave(std::span<const int> ranks) {
  // Let the ranks queue more steps. Sends and receives are transferred as soon as they match.
  for (const int rank : ranks) {
    if (queue(rank).can_continue()) driver_->resume(rank);
    post_communication(queue(rank));
  }

  // Run the collectives that all members have now posted.
  if (!matched_collectives_.empty()) executor_->run_collectives(matched_collectives_);
  for (const MatchedCollective& collective : std::exchange(matched_collectives_, {})) {
    Communicator& communicator = *collective.front()->communicator;
    for (int index = 0; index < std::ssize(collective); ++index) {
      finish_communication(communicator, index);
    }
  }

  // Run the compute steps that are ready, for all of the wave's ranks in parallel.
  std::vector<ComputeTask> tasks;
  for (const int rank : ranks) {
    if (ComputeTask task = take_ready_task(queue(rank)); !task.empty()) {
      tasks.push_back(std::move(task));
      // Finishing this compute may unblock the rank's host code or its communication.
      activate(rank);
    }
  }
  if (!tasks.empty()) executor_->compute(tasks);
}

/// Takes the leading steps of the rank's compute stream whose inputs are ready. They are counted as
/// finished already, since the executor runs them before the wave ends.
ComputeTask World::take_ready_task(RankQueue& queue) {
  Stream& stream = queue.streams()[kComputeStream];
  ComputeTask task;
  while (!stream.pending.empty() && queue.is_ready(stream.pending.front())) {
    task.splice(task.end(), stream.pending, stream.pending.begin());
    ++stream.finished;
    if (shuffler_ && shuffler_->below(2) == 0) break;
  }
  return task;
}

void World::post_communication(RankQueue& queue) {
  // Every stream after the compute stream is a communication stream.
  for (Stream& stream : std::span(queue.streams()).subspan(kSharedCommunicationStream)) {
    while (!stream.posted && !stream.pending.empty() && queue.is_ready(stream.pending.front())) {
      const Step& step = stream.pending.front();
      stream.posted = true;
      step.communicator->slots[step.group_rank].posted = &step;
      if (std::holds_alternative<op::Exchange>(step.operation)) {
        post_exchange(step);
      } else {
        post_collective(step);
      }
    }
  }
}

/// The last member to arrive completes the match, and `run_wave` then runs the collective.
void World::post_collective(const Step& step) {
  Communicator& communicator = *step.communicator;
  if (++communicator.arrivals < std::ssize(communicator.slots)) return;
  communicator.arrivals = 0;
  MatchedCollective& collective = matched_collectives_.emplace_back();
  for (const Communicator::Slot& slot : communicator.slots) collective.push_back(slot.posted);
  check_agreement(collective);
}

void World::post_exchange(const Step& step) {
  Communicator& communicator = *step.communicator;
  const int index = step.group_rank;
  Communicator::Slot& slot = communicator.slots[index];
  const auto& exchange = std::get<op::Exchange>(step.operation);
  slot.sent.assign(exchange.sends.size(), false);
  slot.received.assign(exchange.receives.size(), false);
  // The step is destroyed when `unmatched` reaches 0. The extra 1 keeps it alive during the loops.
  slot.unmatched = static_cast<int>(exchange.sends.size() + exchange.receives.size()) + 1;
  for (const op::Message& send : exchange.sends) match_messages(communicator, index, send.peer);
  for (const op::Message& receive : exchange.receives) {
    match_messages(communicator, receive.peer, index);
  }
  if (--slot.unmatched == 0) finish_communication(communicator, index);
}

/// As in NCCL, the nth send from one rank to another matches the nth receive there: there are no
/// tags, and a send does not finish until it has been received.
void World::match_messages(Communicator& communicator, int sender, int receiver) {
  Communicator::Slot& from = communicator.slots[sender];
  Communicator::Slot& to = communicator.slots[receiver];
  const op::Exchange* sending = exchange_at(from);
  const op::Exchange* receiving = exchange_at(to);
  if (sending == nullptr || receiving == nullptr) return;

  auto [send, sends_end] = unmatched_for(receiver, sending->sends, from.sent);
  auto [receive, receives_end] = unmatched_for(sender, receiving->receives, to.received);
  for (; send < sends_end && receive < receives_end; ++send, ++receive) {
    const Transfer transfer{from.posted, &sending->sends[send], to.posted,
                            &receiving->receives[receive]};
    check_agreement(transfer);
    executor_->transfer(transfer);
    from.sent[send] = true;
    to.received[receive] = true;
    --from.unmatched;
    --to.unmatched;
  }
  if (from.unmatched == 0) finish_communication(communicator, sender);
  if (to.unmatched == 0) finish_communication(communicator, receiver);
}

/// Retires the step that member `index` has posted, which lets its stream go on.
void World::finish_communication(Communicator& communicator, int index) {
  const Step* step = std::exchange(communicator.slots[index].posted, nullptr);
  activate(step->rank);
  // `end` is the step's completion event, which names its stream.
  Stream& stream = queue(step->rank).streams()[step->end.stream];
  stream.pending.pop_front();
  stream.posted = false;
  ++stream.finished;
}

}  // namespace twinrank::internal
