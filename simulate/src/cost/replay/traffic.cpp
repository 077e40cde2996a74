// Matches the ranks' posted communication, and starts its flows (transfers on the links). An
// *exchange* is the sends and receives of one NCCL group call. A *relative* exchange, such as a
// ring's shift, names each message's distance and not its peer. A `cause` is the step whose end
// allowed a transfer to start, from which the critical path is found.

#include "cost/replay/traffic.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"

namespace twinrank::simulate {
namespace {

/// The range of the unmatched messages for `peer`, among messages [first, end) of a posted step.
/// The messages are sorted by peer, and a binary search pays only if there are more than a few.
std::pair<std::size_t, std::size_t> unmatched_among(const auto& posted, std::size_t first,
                                                    std::size_t end, int peer) {
  constexpr std::size_t kMostScanned = 4;
  if (end - first > kMostScanned) {
    const auto range = std::ranges::equal_range(posted.messages + first, posted.messages + end,
                                                peer, {}, &trace::Message::peer);
    first = range.begin() - posted.messages;
    end = range.end() - posted.messages;
  }
  while (first < end && (posted.messages[first].peer != peer || posted.matched[first])) ++first;
  std::size_t last = first;
  while (last < end && posted.messages[last].peer == peer) ++last;
  return {first, last};
}

bool is_same_call(const trace::Collective& a, const trace::Collective& b) {
  return a.kind == b.kind && a.type == b.type && a.reduction == b.reduction && a.root == b.root;
}

/// Whether every member of an all-to-all expects from each other what that one sends to it.
bool split_sizes_match(std::span<const trace::Collective* const> calls) {
  // For each receiver, the run of its `receive_rows` that holds the present sender.
  std::vector<const trace::SplitSizes::Run*> expected;
  expected.reserve(calls.size());
  for (const trace::Collective* call : calls) expected.push_back(call->receive_rows.runs().data());
  for (int from = 0; from < std::ssize(calls); ++from) {
    for (const auto& [rows, first, end] : calls[from]->send_rows.runs()) {
      for (int to = first; to < end; ++to) {
        if (expected[to]->end == from) ++expected[to];
        if (expected[to]->rows != rows) return false;
      }
    }
  }
  return true;
}

/// `index` modulo `size`, for an index that is less than `size` outside the range. It avoids a
/// division in the replay's innermost loop.
int wrap_around(int index, int size) {
  if (index < 0) return index + size;
  return index >= size ? index - size : index;
}

}  // namespace

Traffic::Traffic(const internal::TraceData& trace, const Topology& topology, Clocks& clocks,
                 Flows& flows, EventQueue& events, bool always_exact)
    : topology_(&topology),
      clocks_(&clocks),
      flows_(&flows),
      events_(&events),
      always_exact_(always_exact),
      communicators_(topology, clocks),
      posted_(clocks.streams().size()) {
  for (const TensorType& type : trace.types) type_bytes_.push_back(type.size_bytes());
}

void Traffic::post(StreamId stream) {
  const Clocks::Stream& clock = clocks_->streams()[stream];
  const trace::Program& program = *clocks_->ranks()[clock.rank].program;
  PostedStep& posted = posted_[stream];
  posted.end = Picoseconds(-1);
  const auto look_up_group = [&](std::uint32_t group) {
    if (std::exchange(posted.group_in_program, group) != group)
      posted.group = communicators_.of(clock.rank, group);
  };
  if (clock.next.step()->kind == trace::Step::Kind::exchange) {
    posted.exchange = &program.exchanges[clock.next.step()->detail];
    posted.messages = &program.messages[posted.exchange->first_message];
    look_up_group(posted.exchange->group);
    post_exchange(stream);
  } else {
    posted.collective = &program.collectives[clock.next.step()->detail];
    look_up_group(posted.collective->group);
    post_collective(stream);
  }
}

// In a ring, the peers are the neighbouring ranks. Most ranks have two streams, so the peers'
// streams are likely to be two ids away.
void Traffic::prefetch_post(int rank, StreamId stream) const {
  for (const StreamId each : {stream - 2, stream, stream + 2}) {
    if (each < posted_.size()) prefetch(posted_[each]);
  }
  prefetch(topology_->location_of(rank));
  if (const Communicator* group = posted_[stream].group.communicator) {
    prefetch(group->members);
    prefetch(group->streams[group->position_of(posted_[stream].group.index)]);
  }
}

void Traffic::prefetch_delivery(std::uint32_t tag) const {
  prefetch(posted_[deliveries_[tag].from]);
  prefetch(posted_[deliveries_[tag].to]);
}

void Traffic::post_exchange(StreamId stream) {
  PostedStep& posted = posted_[stream];
  const trace::Exchange& exchange = *posted.exchange;
  const StepId cause = clocks_->streams()[stream].cause;
  const auto [group, index] = posted.group;
  const int size = group->members.size();
  const std::uint32_t count = exchange.send_count + exchange.receive_count;
  posted.awaited = count;
  posted.matched.assign(count, false);
  for (std::uint32_t i = 0; i < count; ++i) {
    if (posted.matched[i]) continue;
    const int peer = posted.messages[i].peer;
    if (i < exchange.send_count) {
      match(*group, index, exchange.is_relative() ? wrap_around(index + peer, size) : peer, cause);
    } else {
      match(*group, exchange.is_relative() ? wrap_around(index - peer, size) : peer, index, cause);
    }
  }
}

// Matches what `sender` has posted for `receiver` with what `receiver` has posted for `sender`.
// Messages between two ranks go one after another over one connection, so all that match at once
// make a single flow.
void Traffic::match(Communicator& group, int sender, int receiver, StepId cause) {
  Delivery delivery{
      .from = group.stream_of(sender), .to = group.stream_of(receiver), .cause = cause};
  const auto has_posted = [&](StreamId stream) {
    return stream != kNoStream && posted_[stream].exchange != nullptr &&
           posted_[stream].group.communicator == &group;
  };
  if (!has_posted(delivery.from) || !has_posted(delivery.to)) return;
  PostedStep& from = posted_[delivery.from];
  PostedStep& to = posted_[delivery.to];
  const int distance = wrap_around(receiver - sender, group.members.size());
  auto [sent, sends_end] = unmatched_among(from, /*first=*/0, from.exchange->send_count,
                                           from.exchange->is_relative() ? distance : receiver);
  auto [received, receives_end] = unmatched_among(to, to.exchange->send_count, to.matched.size(),
                                                  to.exchange->is_relative() ? distance : sender);
  double size_bytes = 0;
  for (; sent < sends_end && received < receives_end; ++sent, ++received) {
    const trace::Message& message = from.messages[sent];
    // Messages whose types differ stay unmatched, so that the replay gets stuck and is diagnosed.
    if (message.type != to.messages[received].type) break;
    from.matched[sent] = to.matched[received] = true;
    size_bytes += static_cast<double>(type_bytes_[message.type]);
    ++delivery.messages;
  }
  if (delivery.messages == 0) return;
  delivery.mean_message = {.size_bytes = size_bytes / delivery.messages,
                           .peers = std::max(from.exchange->peer_count, to.exchange->peer_count)};
  clocks_->note_matched(delivery.from, events_->now());
  clocks_->note_matched(delivery.to, events_->now());
  if (sender != receiver) {
    totals_.usage.note_message(crosses_network(group, sender, receiver),
                               delivery.mean_message.size_bytes);
  }
  send(group, sender, receiver, size_bytes, delivery);
}

// A collective starts when its last member posts it. Each member then awaits one arrival: the end
// of the whole collective, or for an uneven all-to-all, its launch.
void Traffic::post_collective(StreamId stream) {
  Communicator& group = *posted_[stream].group.communicator;
  if (++group.arrivals < std::ssize(group.streams) || !members_agree(group)) return;
  group.arrivals = 0;
  for (const StreamId member : group.streams) {
    clocks_->note_matched(member, events_->now());
    posted_[member].awaited = 1;
  }
  const StepId cause = clocks_->streams()[stream].cause;
  if (is_even(group)) {
    start_even_collective(stream, cause);
  } else {
    start_uneven_all_to_all(group, cause);
  }
}

/// False only for an all-to-all with unequal splits.
bool Traffic::is_even(const Communicator& group) const {
  return std::ranges::all_of(
      group.streams, [&](StreamId member) { return posted_[member].collective->is_even(); });
}

bool Traffic::members_agree(const Communicator& group) const {
  const trace::Collective& first = *posted_[group.streams.front()].collective;
  std::vector<const trace::Collective*> calls;
  calls.reserve(group.streams.size());
  for (const StreamId member : group.streams) {
    calls.push_back(posted_[member].collective);
    if (!is_same_call(*calls.back(), first)) return false;
  }
  if (!is_even(group)) return split_sizes_match(calls);
  return std::ranges::all_of(
      calls, [&](const trace::Collective* call) { return call->send_rows == first.send_rows; });
}

/// The size as nccl-tests counts it: the larger of a rank's input and output. For an all-to-all, it
/// is what the rank sends.
double Traffic::size_bytes_of(const trace::Collective& collective, int members) const {
  const auto type_bytes = static_cast<double>(type_bytes_[collective.type]);
  if (collective.kind == Collective::all_gather) return type_bytes * members;
  if (collective.kind != Collective::all_to_all) return type_bytes;
  return type_bytes * static_cast<double>(collective.send_rows.total_rows());
}

// The members of a ring or a tree advance in lockstep, at the pace of the slowest link. So the
// whole collective is one flow, which loads all of its links in fixed proportions.
void Traffic::start_even_collective(StreamId last, StepId cause) {
  const trace::Collective& collective = *posted_[last].collective;
  Communicator& group = *posted_[last].group.communicator;
  const GroupLayout& layout = group.layout(pattern_of(collective.kind));
  const double collective_bytes = size_bytes_of(collective, group.members.size());
  // NCCL launches nothing for a count of 0. Hosted ranks meet in such a call.
  if (collective_bytes == 0 && collective.kind == Collective::all_reduce) {
    complete({.from = last, .cause = cause});
    return;
  }
  const CollectivePlan plan =
      plan_collective(topology_->cluster(), layout, collective.kind, collective_bytes);
  totals_.methods[clocks_->streams()[last].next.step()->call_site] = plan.method();
  totals_.usage.note(collective.kind, layout, collective_bytes);
  totals_.bytes.add({.nvlink = layout.traffic.nvlink}, plan.nvlink_bytes);
  totals_.bytes.add({.network = layout.traffic.network, .spine = layout.traffic.spine},
                    plan.network_bytes);

  // Links are shared equally among flows, so the flow's size must be that of one connection: the
  // bytes through one NIC, or through one NVLink port if the group stays within a domain.
  const bool is_within_domain = layout.network_uses.empty();
  const double size_bytes = is_within_domain
                                ? plan.nvlink_bytes * layout.nvlink_uses.front().share
                                : plan.network_bytes * layout.network_uses.front().share;
  // A link's `share` is the bytes that it carries for each byte of the flow.
  std::vector<LinkUse> path;
  const auto add_tier = [&](const std::vector<LinkUse>& uses, double tier_bytes) {
    for (const auto& [link, share] : uses)
      path.push_back({link, static_cast<float>(share * tier_bytes / size_bytes)});
  };
  add_tier(layout.nvlink_uses, plan.nvlink_bytes);
  add_tier(layout.network_uses, plan.network_bytes);
  start_flow(path, size_bytes, size_bytes / plan.transfer_seconds,
             {.from = last, .cause = cause, .collective_latency_seconds = plan.latency_seconds});
}

// NCCL runs an all-to-all as grouped sends and receives. With uneven sizes, each member finishes as
// soon as its own messages have arrived.
void Traffic::start_uneven_all_to_all(Communicator& group, StepId cause) {
  AllToAllSends sends{.members = &group.members,
                      .row_bytes = type_bytes_[posted_[group.streams.front()].collective->type]};
  sends.rows.reserve(group.streams.size());
  for (const StreamId member : group.streams) {
    const trace::Collective& step = *posted_[member].collective;
    totals_.usage.note(step.kind, group.layout(Pattern::rings),
                       size_bytes_of(step, group.members.size()));
    sends.rows.push_back(&step.send_rows);
  }
  if (std::optional<LockstepAllToAll> lockstep = lockstep_for(sends, group)) {
    start_lockstep({*std::move(lockstep), &group, events_->now(), cause});
  } else {
    send_each_message(sends, group, cause);
  }
  // Even a member with nothing to send or receive takes the time of NCCL's launch.
  const Picoseconds launched = after(events_->now(), topology_->cluster().nvlink.start.ll);
  for (const StreamId member : group.streams) arrive(member, /*messages=*/1, launched, cause);
}

/// Returns nullopt if each message should be a flow of its own.
std::optional<LockstepAllToAll> Traffic::lockstep_for(const AllToAllSends& sends,
                                                      Communicator& group) const {
  // Flows of their own take about a second for this many messages. The other simulated ranks are
  // taken to send as many in groups of their own.
  constexpr double kFewMessagesInAll = 1 << 18;
  // Below this, a phase has too few messages for each of its links to save much.
  constexpr std::int64_t kFewMessagesInGroup = 1 << 12;
  // Up to this many messages, lockstep is used only if it is known to be this close.
  constexpr std::int64_t kBearableMessages = 1 << 20;
  constexpr double kTolerance = 0.05;
  const std::int64_t messages = sends.message_count();
  const double messages_in_all =
      static_cast<double>(messages) * topology_->symmetry().clocks() / group.members.size();
  if (messages <= kFewMessagesInGroup || messages_in_all <= kFewMessagesInAll) return std::nullopt;
  if (always_exact_) {
    constexpr double kFlowBytes = 256;
    internal::require_memory(
        fmt::format("sharing links exactly among the {} messages of an all-to-all takes about",
                    messages),
        kFlowBytes * static_cast<double>(messages), "leave out --exact, or use smaller groups");
    return std::nullopt;
  }
  LockstepAllToAll lockstep(sends, *topology_, group.layout(Pattern::rings), *flows_);
  const bool is_close =
      lockstep.lower_bound_seconds() >= (1 - kTolerance) * lockstep.idle_seconds();
  if (!is_close && messages <= kBearableMessages) return std::nullopt;
  return lockstep;
}

void Traffic::send_each_message(const AllToAllSends& sends, Communicator& group, StepId cause) {
  sends.for_each_run([&](int from, int first, int end, double size_bytes) {
    for (int to = first; to < end; ++to) {
      ++posted_[group.streams[from]].awaited;
      ++posted_[group.streams[to]].awaited;
      send(group, from, to, size_bytes,
           {.from = group.streams[from],
            .to = group.streams[to],
            .messages = 1,
            .cause = cause,
            .mean_message = {.size_bytes = size_bytes, .peers = group.members.size() - 1}});
    }
  });
}

void Traffic::start_lockstep(RunningLockstep lockstep) {
  totals_.bytes.add(lockstep.all_to_all.bytes(), /*size_bytes=*/1);
  for (const LockstepAllToAll::Phase& phase : lockstep.all_to_all.phases()) {
    for (const auto& last : phase.last_messages)
      ++posted_[lockstep.group->streams[last.member]].awaited;
  }
  const std::uint32_t tag = take_tag();
  locksteps_.emplace(tag, std::move(lockstep));
  start_phase(tag);
}

void Traffic::start_phase(std::uint32_t tag) {
  const RunningLockstep& lockstep = locksteps_.at(tag);
  const LockstepAllToAll::Phase& phase = lockstep.all_to_all.phases()[lockstep.phase];
  flows_->start(lockstep.all_to_all.path_of(lockstep.phase), phase.size_bytes,
                phase.max_bytes_per_second, tag);
}

void Traffic::end_phase(std::uint32_t tag) {
  RunningLockstep& lockstep = locksteps_.at(tag);
  const std::vector<LockstepAllToAll::Phase>& phases = lockstep.all_to_all.phases();
  const Picoseconds now = events_->now();
  for (const auto& [member, message] : phases[lockstep.phase].last_messages) {
    const double latency_seconds =
        send_latency_seconds(topology_->cluster(), lockstep.group->layout(Pattern::rings), message,
                             in_seconds(now - lockstep.start));
    arrive(lockstep.group->streams[member], /*messages=*/1, after(now, latency_seconds),
           lockstep.cause);
  }
  if (++lockstep.phase < phases.size()) {
    start_phase(tag);
    return;
  }
  flows_->add_approximation(lockstep.start, lockstep.all_to_all.lower_bound_seconds());
  locksteps_.erase(tag);
  free_deliveries_.push_back(tag);
}

bool Traffic::crosses_network(const Communicator& group, int sender, int receiver) const {
  return topology_->location_of(group.members[sender]).domain !=
         topology_->location_of(group.members[receiver]).domain;
}

void Traffic::send(Communicator& group, int sender, int receiver, double size_bytes,
                   Delivery delivery) {
  delivery.start = events_->now();
  if (sender == receiver) {
    complete(delivery);
    return;
  }
  const Route route = topology_->route(group.members[sender], group.members[receiver]);
  totals_.bytes.add(route.tiers, size_bytes);
  delivery.mean_message.crosses_network = route.tiers.network > 0;
  start_flow(route.path(), size_bytes,
             send_bytes_per_second(topology_->cluster(), group.layout(Pattern::rings),
                                   delivery.mean_message),
             delivery);
}

void Traffic::start_flow(std::span<const LinkUse> path, double size_bytes,
                         double most_bytes_per_second, const Delivery& delivery) {
  if (size_bytes == 0) {
    complete(delivery);
    return;
  }
  const std::uint32_t tag = take_tag();
  deliveries_[tag] = delivery;
  flows_->start(path, size_bytes, most_bytes_per_second, tag);
}

std::uint32_t Traffic::take_tag() {
  if (free_deliveries_.empty()) {
    deliveries_.emplace_back();
    return deliveries_.size() - 1;
  }
  const std::uint32_t tag = free_deliveries_.back();
  free_deliveries_.pop_back();
  return tag;
}

void Traffic::deliver(std::uint32_t tag) {
  if (locksteps_.contains(tag)) {
    end_phase(tag);
    return;
  }
  complete(deliveries_[tag]);
  free_deliveries_.push_back(tag);
}

// Free entries are listed too. They only keep a few more steps in the history.
std::vector<StepId*> Traffic::causes_in_use() {
  std::vector<StepId*> causes;
  causes.reserve(posted_.size() + deliveries_.size() + locksteps_.size());
  for (PostedStep& posted : posted_) causes.push_back(&posted.cause);
  for (Delivery& delivery : deliveries_) causes.push_back(&delivery.cause);
  for (auto& [tag, lockstep] : locksteps_) causes.push_back(&lockstep.cause);
  return causes;
}

// The latency is added after the transfer and not before it. On idle links the message ends at the
// same time either way, and an all-to-all's flows all start at one instant, which is cheaper to
// solve.
void Traffic::complete(const Delivery& delivery) {
  const Picoseconds now = events_->now();
  if (delivery.messages == 0) {
    const Picoseconds end = after(now, delivery.collective_latency_seconds);
    for (const StreamId member : posted_[delivery.from].group.communicator->streams)
      arrive(member, /*messages=*/1, end, delivery.cause);
    return;
  }
  const GroupLayout& layout = posted_[delivery.from].group.communicator->layout(Pattern::rings);
  const Picoseconds end =
      after(now, send_latency_seconds(topology_->cluster(), layout, delivery.mean_message,
                                      in_seconds(now - delivery.start)));
  arrive(delivery.from, delivery.messages, end, delivery.cause);
  arrive(delivery.to, delivery.messages, end, delivery.cause);
}

/// Counts `messages` of the stream's posted step as arriving at `time`. Once all have been counted,
/// the step is scheduled to end with the latest of them.
void Traffic::arrive(StreamId stream, std::uint32_t messages, Picoseconds time, StepId cause) {
  PostedStep& posted = posted_[stream];
  if (time > posted.end) {
    posted.end = time;
    posted.cause = cause;
  }
  posted.awaited -= messages;
  if (posted.awaited > 0) return;
  posted.exchange = nullptr;
  clocks_->end_at(stream, posted.end, posted.cause);
}

}  // namespace twinrank::simulate
