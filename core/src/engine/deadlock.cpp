#include <fmt/ranges.h>

#include <algorithm>

#include "faults.h"
#include "twinrank/core/internal/format.h"
#include "world.h"

namespace twinrank::internal {
namespace {

/// A posted step, and one rank that it cannot finish without.
struct Wait {
  const Step* step = nullptr;
  int awaited_rank = 0;
  std::string action;
};

Wait wait_in_exchange(const Step& step, const op::Exchange& exchange) {
  const Communicator::Seat& seat = step.communicator->seats[step.index];
  const auto send = std::ranges::find(seat.sent, false) - seat.sent.begin();
  const auto receive = std::ranges::find(seat.received, false) - seat.received.begin();
  const bool sending = send < std::ssize(exchange.sends);
  const op::Message& message = sending ? exchange.sends[send] : exchange.receives[receive];
  return {
      &step, step.group->members[message.peer],
      fmt::format("{}, to {} {}", step.name, sending ? "send" : "receive", message.payload.type())};
}

class WaitFinder {
 public:
  explicit WaitFinder(const World& world) : world_(&world) {}

  /// One for each of the rank's streams that waits for a peer; none if it has returned.
  std::vector<Wait> waits_of(int rank) {
    std::vector<Wait> waits;
    for (const Stream& stream : world_->queue(rank).streams()) {
      if (!stream.posted) continue;
      const Step& step = stream.pending.front();
      const auto* exchange = std::get_if<op::Exchange>(&step.operation);
      waits.push_back(exchange != nullptr
                          ? wait_in_exchange(step, *exchange)
                          : Wait{&step, first_absent(*step.communicator), collective_text(step)});
    }
    return waits;
  }

 private:
  /// Remembered, since thousands of members may ask.
  int first_absent(const Communicator& communicator) {
    const auto [entry, is_new] = first_absent_.try_emplace(&communicator);
    if (is_new) {
      const auto absent = std::ranges::find_if(communicator.seats, [](const auto& seat) {
        return seat.posted == nullptr ||
               !std::holds_alternative<op::Collective>(seat.posted->operation);
      });
      entry->second =
          communicator.identity->members[static_cast<int>(absent - communicator.seats.begin())];
    }
    return entry->second;
  }

  const World* world_;
  std::map<const Communicator*, int> first_absent_;
};

using Waits = std::vector<std::vector<Wait>>;

/// Follows waits from the lowest waiting rank. The result is a cycle, with its first rank again at
/// the end, or else a path to a rank that has returned.
std::vector<int> follow_waits(const Waits& waits) {
  const auto start = std::ranges::find_if(waits, [](const auto& some) { return !some.empty(); });
  std::vector<int> path{static_cast<int>(start - waits.begin())};
  std::vector<bool> seen(waits.size());
  while (!seen[path.back()] && !waits[path.back()].empty()) {
    seen[path.back()] = true;
    path.push_back(waits[path.back()].front().awaited_rank);
  }
  if (seen[path.back()]) path.erase(path.begin(), std::ranges::find(path, path.back()));
  return path;
}

std::string arrows(std::span<const int> path) {
  constexpr std::size_t kEnd = 4;
  if (path.size() <= 3 * kEnd) return fmt::to_string(fmt::join(path, " -> "));
  return fmt::format("{} -> ... -> {}", fmt::join(path.first(kEnd), " -> "),
                     fmt::join(path.last(kEnd), " -> "));
}

bool has_member(const GroupIdentity& group, int rank) {
  for (int index = 0; index < group.members.size(); ++index) {
    if (group.members[index] == rank) return true;
  }
  return false;
}

/// Two ranks that could meet, but wait on different groups, are the likeliest cause.
std::string remedy(const Waits& waits, std::span<const int> path) {
  for (std::size_t i = 0; i + 1 < path.size() && !waits[path[i + 1]].empty(); ++i) {
    const Step& ours = *waits[path[i]].front().step;
    const Step& theirs = *waits[path[i + 1]].front().step;
    if (ours.group != theirs.group && has_member(*theirs.group, ours.rank)) {
      return fmt::format(
          "Rank {} waits for rank {} on {}, but rank {} is on {}. Use the same groups, in the same "
          "order, on both.",
          ours.rank, theirs.rank, group_text(*ours.group), theirs.rank, group_text(*theirs.group));
    }
  }
  return waits[path.back()].empty()
             ? "Every rank must take part in each call, even if it has no data."
             : "Put sends and receives that must progress together in one exchange (in PyTorch, "
               "one batch_isend_irecv), and make collective calls in one order on every rank.";
}

}  // namespace

void report_deadlock(const World& world) {
  WaitFinder finder(world);
  Waits waits(world.size());
  std::vector<std::pair<int, std::string>> states;
  for (int rank = 0; rank < world.size(); ++rank) {
    waits[rank] = finder.waits_of(rank);
    if (waits[rank].empty()) states.emplace_back(rank, "returned");
    for (const Wait& wait : waits[rank]) {
      states.emplace_back(rank,
                          fmt::format("waiting in {} on group {} at {}", wait.action,
                                      in_quotes(wait.step->group->name), to_text(wait.step->site)));
    }
  }
  const std::vector<int> path = follow_waits(waits);
  const std::string cause =
      waits[path.back()].empty()
          ? fmt::format("rank {} waits for rank {}, which has returned", path[path.size() - 2],
                        path.back())
          : fmt::format("ranks wait for each other in the cycle {}", arrows(path));
  throw Fault(fmt::format("deadlock: {}{}\n{}", cause, lines_by_state(std::move(states)),
                          remedy(waits, path)));
}

}  // namespace twinrank::internal
