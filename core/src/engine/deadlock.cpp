// Explains a deadlock from the wait-for graph, in which each blocked rank points at a rank that it
// waits for. Following the edges leads either into a cycle or to a rank that has already returned.

#include <fmt/ranges.h>

#include <algorithm>

#include "faults.h"
#include "twinrank/core/internal/format.h"
#include "world.h"

namespace twinrank::internal {
namespace {

/// An edge of the graph: a communication step that is waiting for its peers (it is "posted"), and
/// one of the ranks that the step is waiting for.
struct WaitEdge {
  const Step* step = nullptr;
  int awaited_rank = 0;
  /// For the report, such as "all_reduce (sum) of float32[10]".
  std::string action;
};

/// The edge to the peer of the first unmatched send, or else of the first unmatched receive.
WaitEdge wait_in_exchange(const Step& step, const op::Exchange& exchange) {
  const Communicator::Slot& slot = step.communicator->slots[step.group_rank];
  const auto send = std::ranges::find(slot.sent, false) - slot.sent.begin();
  const auto receive = std::ranges::find(slot.received, false) - slot.received.begin();
  const bool sending = send < std::ssize(exchange.sends);
  const op::Message& message = sending ? exchange.sends[send] : exchange.receives[receive];
  return {
      &step, step.group->members[message.peer],
      fmt::format("{}, to {} {}", step.name, sending ? "send" : "receive", message.payload.type())};
}

class WaitFinder {
 public:
  explicit WaitFinder(const World& world) : world_(&world) {}

  /// An edge for each of the rank's streams that is blocked. A rank that has returned has none.
  std::vector<WaitEdge> waits_of(int rank) {
    std::vector<WaitEdge> waits;
    for (const Stream& stream : world_->queue(rank).streams()) {
      if (!stream.posted) continue;
      const Step& step = stream.pending.front();
      if (const auto* exchange = std::get_if<op::Exchange>(&step.operation)) {
        waits.push_back(wait_in_exchange(step, *exchange));
      } else {
        waits.push_back({&step, first_absent(*step.communicator), collective_text(step)});
      }
    }
    return waits;
  }

 private:
  /// The global rank of the first member that has not posted the collective. The answer is cached,
  /// since thousands of waiting members may each ask for it.
  int first_absent(const Communicator& communicator) {
    const auto [entry, is_new] = first_absent_.try_emplace(&communicator);
    if (is_new) {
      const auto absent = std::ranges::find_if(communicator.slots, [](const auto& slot) {
        return slot.posted == nullptr ||
               !std::holds_alternative<op::Collective>(slot.posted->operation);
      });
      entry->second =
          communicator.identity->members[static_cast<int>(absent - communicator.slots.begin())];
    }
    return entry->second;
  }

  const World* world_;
  std::map<const Communicator*, int> first_absent_;
};

/// The edges that leave each rank.
using WaitGraph = std::vector<std::vector<WaitEdge>>;

/// Follows waits from the lowest waiting rank. The result is a cycle, with its first rank again at
/// the end, or else a path to a rank that has returned.
std::vector<int> follow_waits(const WaitGraph& waits) {
  const auto start = std::ranges::find_if(waits, [](const auto& edges) { return !edges.empty(); });
  std::vector<int> path{static_cast<int>(start - waits.begin())};
  std::vector<bool> seen(waits.size());
  while (!seen[path.back()] && !waits[path.back()].empty()) {
    seen[path.back()] = true;
    path.push_back(waits[path.back()].front().awaited_rank);
  }
  // Drop the ranks that only lead into the cycle.
  if (seen[path.back()]) path.erase(path.begin(), std::ranges::find(path, path.back()));
  return path;
}

/// "0 -> 1 -> 0". Of a long path, only the two ends are shown.
std::string path_text(std::span<const int> path) {
  constexpr std::size_t kShownAtEachEnd = 4;
  if (path.size() <= 3 * kShownAtEachEnd) return fmt::to_string(fmt::join(path, " -> "));
  return fmt::format("{} -> ... -> {}", fmt::join(path.first(kShownAtEachEnd), " -> "),
                     fmt::join(path.last(kShownAtEachEnd), " -> "));
}

bool has_member(const GroupIdentity& group, int rank) {
  for (int index = 0; index < group.members.size(); ++index) {
    if (group.members[index] == rank) return true;
  }
  return false;
}

/// The advice that ends the report. The likeliest cause is two ranks that wait for each other on
/// different groups, so that is looked for first.
std::string remedy(const WaitGraph& waits, std::span<const int> path) {
  for (std::size_t i = 0; i + 1 < path.size() && !waits[path[i + 1]].empty(); ++i) {
    const Step& waiter = *waits[path[i]].front().step;
    const Step& awaited = *waits[path[i + 1]].front().step;
    if (waiter.group != awaited.group && has_member(*awaited.group, waiter.rank)) {
      return fmt::format(
          "Rank {} waits for rank {} on {}, but rank {} is on {}. Use the same groups, in the same "
          "order, on both.",
          waiter.rank, awaited.rank, group_text(*waiter.group), awaited.rank,
          group_text(*awaited.group));
    }
  }
  const bool ends_at_returned_rank = waits[path.back()].empty();
  if (ends_at_returned_rank) {
    return "Every rank must take part in each call, even if it has no data.";
  }
  return "Put sends and receives that must progress together in one exchange (in PyTorch, "
         "one batch_isend_irecv), and make collective calls in one order on every rank.";
}

}  // namespace

void report_deadlock(const World& world) {
  WaitFinder finder(world);
  WaitGraph waits(world.size());
  std::vector<std::pair<int, std::string>> states;
  for (int rank = 0; rank < world.size(); ++rank) {
    waits[rank] = finder.waits_of(rank);
    if (waits[rank].empty()) states.emplace_back(rank, "returned");
    for (const WaitEdge& wait : waits[rank]) {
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
          : fmt::format("ranks wait for each other in the cycle {}", path_text(path));
  throw Fault(fmt::format("deadlock: {}{}\n{}", cause, lines_by_state(std::move(states)),
                          remedy(waits, path)));
}

}  // namespace twinrank::internal
