// Takes all ranks through their shifts, one round at a time (see shift_rounds.h). The rules are
// those of traffic.cpp: a flow starts when its sender and its receiver have both posted, and a
// shift ends when the rank's outgoing and incoming messages have both arrived.

#include "cost/replay/shift_rounds.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "cost/prices/nccl_sends.h"
#include "cost/replay/communicators.h"

namespace twinrank::simulate {
namespace {

/// What one rank sends in a shift. A ring repeats its shifts, so this is worked out once.
struct ShiftSend {
  /// Null until the entry is first used.
  const trace::Exchange* exchange = nullptr;
  /// Two ranks' shifts match if they have the same group and the same signature.
  const Communicator* group = nullptr;
  std::uint32_t signature = 0;
  /// The simulated rank that receives the messages.
  int receiver = 0;
  double transfer_seconds = 0;
  double latency_seconds = 0;
  /// How many of these sends the totals still lack.
  std::int64_t count = 0;
  double size_bytes = 0;
  Route route;
};

/// One rank's shift in the present round.
struct PostedShift {
  /// Null if the rank has no shift left.
  ShiftSend* send = nullptr;
  Picoseconds posted{};
  /// When the first of its two flows starts, and when the last arrives.
  Picoseconds matched{};
  Picoseconds end{};
  StepId cause_of_post = 0;
  StepId cause_of_end = 0;
};

class ShiftRounds {
 public:
  ShiftRounds(const internal::TraceData& trace, const Topology& topology, Clocks& clocks,
              Flows& flows)
      : trace_(&trace),
        topology_(&topology),
        clocks_(&clocks),
        flows_(&flows),
        communicators_(topology, clocks),
        sends_(clocks.ranks().size()),
        shifts_(clocks.ranks().size()),
        link_free_times_(flows.graph().links.size()) {}

  std::optional<TrafficTotals> run() {
    for (int rank = 0; rank < std::ssize(shifts_); ++rank) {
      post_next(rank);
      if (shifts_[rank].send != nullptr) active_ranks_.push_back(rank);
    }
    while (!active_ranks_.empty()) {
      if (!std::ranges::all_of(active_ranks_, [&](int rank) { return send(rank); }))
        return std::nullopt;
      end_round();
      if (clocks_->history().needs_compacting()) compact_history();
    }
    if (!clocks_->all_done()) return std::nullopt;
    for (const RecentSends& recent : sends_) {
      for (const ShiftSend& send : recent.sends) add_to_totals(send);
    }
    return std::move(totals_);
  }

 private:
  /// A ring's backward pass alternates between two shifts, so a rank keeps its last two.
  struct RecentSends {
    std::array<ShiftSend, 2> sends;
    std::size_t older = 0;
  };

  StreamId stream_of(int rank) const {
    return clocks_->ranks()[rank].first_stream + internal::kSharedCommunicationStream;
  }

  /// Runs the rank up to its next shift, if it has one.
  void post_next(int rank) {
    clocks_->run_kernels_until_posted(stream_of(rank));
    const Clocks::Stream& stream = clocks_->streams()[stream_of(rank)];
    shifts_[rank] = {.send = stream.is_busy ? &send_of(rank, *stream.next.step()) : nullptr,
                     .posted = stream.started,
                     .matched = Picoseconds::max(),
                     .end = Picoseconds::min(),
                     .cause_of_post = stream.cause};
  }

  ShiftSend& send_of(int rank, const trace::Step& step) {
    const trace::Exchange& exchange = clocks_->ranks()[rank].program->exchanges[step.detail];
    RecentSends& recent = sends_[rank];
    for (ShiftSend& send : recent.sends) {
      if (send.exchange == &exchange) return send;
    }
    ShiftSend& replaced = recent.sends.at(std::exchange(recent.older, 1 - recent.older));
    add_to_totals(replaced);
    return replaced = plan_send(rank, exchange);
  }

  ShiftSend plan_send(int rank, const trace::Exchange& exchange) {
    const auto [group, index] = communicators_.of(rank, exchange.group);
    const std::span<const trace::Message> messages =
        clocks_->ranks()[rank].program->sends_of(exchange);
    const int peer = (index + messages.front().peer) % group->members.size();
    // A member that never uses the group has no stream. Its absence shows as a mismatch.
    const StreamId receiver = group->stream_of(peer);
    if (receiver == kNoStream) return {.exchange = &exchange};
    ShiftSend send{.exchange = &exchange,
                   .group = group,
                   .signature = signature_of(messages),
                   .receiver = clocks_->streams()[receiver].rank,
                   .route = topology_->route(group->members[index], group->members[peer])};
    for (const trace::Message& message : messages) {
      send.size_bytes += static_cast<double>(trace_->types[message.type].size_bytes());
    }
    const P2pMessage mean{.size_bytes = send.size_bytes / exchange.send_count,
                          .crosses_network = send.route.tiers.network > 0,
                          .peers = exchange.peer_count};
    totals_.usage.note_message(mean.crosses_network, mean.size_bytes);
    const Cluster& cluster = topology_->cluster();
    const GroupLayout& layout = group->layout(Pattern::rings);
    const double cap = send_bytes_per_second(cluster, layout, mean);
    send.transfer_seconds = send.size_bytes / flows_->lone_bytes_per_second(send.route.path(), cap);
    // The event queue, too, gives the latency a time that is rounded to picoseconds.
    send.latency_seconds = send_latency_seconds(
        cluster, layout, mean, in_seconds(after(Picoseconds{0}, send.transfer_seconds)));
    return send;
  }

  /// A number that stands for a shift's distance and its messages' types.
  std::uint32_t signature_of(std::span<const trace::Message> messages) {
    std::vector<trace::Index> key = {static_cast<trace::Index>(messages.front().peer)};
    key.reserve(1 + messages.size());
    for (const trace::Message& message : messages) key.push_back(message.type);
    return signatures_.try_emplace(std::move(key), signatures_.size()).first->second;
  }

  void add_to_totals(const ShiftSend& send) {
    if (send.size_bytes == 0) return;
    totals_.bytes.add(send.route.tiers, send.size_bytes * static_cast<double>(send.count));
    flows_->add_lone_flows(send.route.path(), send.size_bytes, send.count);
  }

  /// Times the rank's outgoing flow. Returns false if that needs the event queue.
  bool send(int rank) {
    PostedShift& from = shifts_[rank];
    ShiftSend& send = *from.send;
    PostedShift& to = shifts_[send.receiver];
    if (send.group == nullptr || to.send == nullptr || to.send->group != send.group ||
        to.send->signature != send.signature) {
      return false;
    }
    const PostedShift& later = to.posted > from.posted ? to : from;
    const Picoseconds start = later.posted;
    const Picoseconds sent = after(start, send.transfer_seconds);
    for (const LinkUse& use : send.route.path()) {
      if (std::exchange(link_free_times_[use.link], sent) > start) return false;
    }
    ++send.count;
    const Picoseconds arrival = after(sent, send.latency_seconds);
    for (PostedShift* side : {&from, &to}) {
      side->matched = std::min(side->matched, start);
      if (arrival > side->end) {
        side->end = arrival;
        side->cause_of_end = later.cause_of_post;
      }
    }
    return true;
  }

  /// Takes each rank to the end of its shift, and on to the next. The ranks' programs are scattered
  /// in memory, so the loop prefetches their steps, and once those have arrived, the steps' waits.
  void end_round() {
    constexpr std::size_t kWaitsAhead = 2;
    constexpr std::size_t kStepsAhead = 2 * kWaitsAhead;
    for (std::size_t i = 0; i < active_ranks_.size(); ++i) {
      if (i + kStepsAhead < active_ranks_.size()) {
        clocks_->prefetch_steps(active_ranks_[i + kStepsAhead]);
        clocks_->prefetch_waits(active_ranks_[i + kWaitsAhead]);
      }
      end_shift(active_ranks_[i]);
      post_next(active_ranks_[i]);
    }
    std::erase_if(active_ranks_, [&](int rank) { return shifts_[rank].send == nullptr; });
  }

  void end_shift(int rank) {
    const PostedShift& shift = shifts_[rank];
    clocks_->run_kernels_until(rank, shift.matched);
    clocks_->note_matched(stream_of(rank), shift.matched);
    clocks_->run_kernels_until(rank, shift.end);
    clocks_->end_now(stream_of(rank), shift.end, shift.cause_of_end);
  }

  void compact_history() {
    std::vector<StepId*> roots;
    roots.reserve(active_ranks_.size());
    for (const int rank : active_ranks_) roots.push_back(&shifts_[rank].cause_of_post);
    clocks_->compact_history(std::move(roots));
  }

  const internal::TraceData* trace_;
  const Topology* topology_;
  Clocks* clocks_;
  Flows* flows_;
  Communicators communicators_;
  // The next two are by rank.
  std::vector<RecentSends> sends_;
  std::vector<PostedShift> shifts_;
  /// The ranks that have posted a shift.
  std::vector<int> active_ranks_;
  /// By LinkId: when the latest flow on the link ends.
  std::vector<Picoseconds> link_free_times_;
  std::map<std::vector<trace::Index>, std::uint32_t> signatures_;
  TrafficTotals totals_;
};

}  // namespace

bool has_only_shifts(const internal::TraceData& trace) {
  return !trace.script && std::ranges::all_of(trace.programs, [](const trace::Program& program) {
    return program.streams.size() == internal::kSharedCommunicationStream + 1 &&
           program.collectives.empty() &&
           std::ranges::all_of(program.exchanges, &trace::Exchange::is_shift);
  });
}

std::optional<TrafficTotals> run_shift_rounds(const internal::TraceData& trace,
                                              const Topology& topology, Clocks& clocks,
                                              Flows& flows) {
  return ShiftRounds(trace, topology, clocks, flows).run();
}

}  // namespace twinrank::simulate
