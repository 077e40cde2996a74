#include "cost/replay/traffic.h"

#include <algorithm>

namespace twinrank::simulate {
namespace {

/// The places, among a step's messages, of those in [first, end) that are for the peer and
/// unmatched.
std::pair<std::size_t, std::size_t> unmatched_among(const auto& port, std::size_t first,
                                                    std::size_t end, int peer) {
  constexpr std::size_t kMostScanned = 4;
  if (end - first > kMostScanned) {
    const auto range = std::ranges::equal_range(port.messages + first, port.messages + end, peer,
                                                {}, &RecordedMessage::peer);
    first = range.begin() - port.messages;
    end = range.end() - port.messages;
  }
  while (first < end && (port.messages[first].peer != peer || port.matched[first])) ++first;
  std::size_t last = first;
  while (last < end && port.messages[last].peer == peer) ++last;
  return {first, last};
}

int round_the_ring(int index, int size) {
  if (index < 0) return index + size;
  return index >= size ? index - size : index;
}

}  // namespace

Traffic::Traffic(const Topology& topology, Clocks& clocks, Flows& flows, EventQueue& events)
    : topology_(&topology),
      clocks_(&clocks),
      flows_(&flows),
      events_(&events),
      communicators_(topology, clocks),
      ports_(clocks.streams().size()) {}

void Traffic::post(StreamId stream) {
  const Clocks::Stream& clock = clocks_->streams()[stream];
  const Program& program = *clocks_->ranks()[clock.rank].program;
  Port& port = ports_[stream];
  port.end = Picoseconds(-1);
  const auto join = [&](std::uint32_t group) {
    if (std::exchange(port.group_in_program, group) != group)
      port.group = communicators_.of(clock.rank, group);
  };
  if (clock.next->kind == Instruction::Kind::exchange) {
    port.exchange = &program.exchanges[clock.next->detail];
    port.messages = &program.messages[port.exchange->first_message];
    join(port.exchange->group);
    post_exchange(stream);
  } else {
    port.collective = &program.collectives[clock.next->detail];
    join(port.collective->group);
    post_collective(stream);
  }
}

// The likeliest peers are the ranks on either side, which mostly have two streams.
void Traffic::prefetch_post(int rank, StreamId stream) const {
  for (const StreamId each : {stream - 2, stream, stream + 2}) {
    if (each < ports_.size()) prefetch(ports_[each]);
  }
  prefetch(topology_->seat(rank));
  if (const Communicator* group = ports_[stream].group.communicator) {
    prefetch(group->members);
    prefetch(group->streams[ports_[stream].group.index]);
  }
}

void Traffic::prefetch_delivery(std::uint32_t tag) const {
  prefetch(ports_[deliveries_[tag].from]);
  prefetch(ports_[deliveries_[tag].to]);
}

void Traffic::post_exchange(StreamId stream) {
  Port& port = ports_[stream];
  const RecordedExchange& exchange = *port.exchange;
  const StepId cause = clocks_->streams()[stream].cause;
  const auto [group, index] = port.group;
  const int size = group->members.size();
  const std::uint32_t count = port.awaited = exchange.sends + exchange.receives;
  port.matched.assign(count, false);
  for (std::uint32_t i = 0; i < count; ++i) {
    if (port.matched[i]) continue;
    const int peer = port.messages[i].peer;
    if (i < exchange.sends) {
      match(*group, index, exchange.is_shift ? round_the_ring(index + peer, size) : peer, cause);
    } else {
      match(*group, exchange.is_shift ? round_the_ring(index - peer, size) : peer, index, cause);
    }
  }
}

// Messages between two ranks take turns on one connection, so those that match together are one
// flow.
void Traffic::match(Communicator& group, int sender, int receiver, StepId cause) {
  Delivery delivery{group.stream_of(sender), group.stream_of(receiver), 0, cause};
  const auto has_posted = [&](StreamId stream) {
    return stream != kNoStream && ports_[stream].exchange != nullptr &&
           ports_[stream].group.communicator == &group;
  };
  if (!has_posted(delivery.from) || !has_posted(delivery.to)) return;
  Port& from = ports_[delivery.from];
  Port& to = ports_[delivery.to];
  const int distance = round_the_ring(receiver - sender, group.members.size());
  auto [sent, sends_end] =
      unmatched_among(from, 0, from.exchange->sends, from.exchange->is_shift ? distance : receiver);
  auto [received, receives_end] = unmatched_among(to, to.exchange->sends, to.matched.size(),
                                                  to.exchange->is_shift ? distance : sender);
  double size_bytes = 0;
  for (; sent < sends_end && received < receives_end; ++sent, ++received) {
    const RecordedMessage& message = from.messages[sent];
    if (message.size_bytes != to.messages[received].size_bytes ||
        message.type_hash != to.messages[received].type_hash)
      break;
    from.matched[sent] = to.matched[received] = true;
    size_bytes += static_cast<double>(message.size_bytes);
    ++delivery.messages;
  }
  if (delivery.messages == 0) return;
  delivery.posting = {.size_bytes = size_bytes / delivery.messages,
                      .peers = std::max(from.exchange->peers, to.exchange->peers)};
  clocks_->note_under_way(delivery.from);
  clocks_->note_under_way(delivery.to);
  if (sender != receiver)
    usage_.note_message(crosses_network(group, sender, receiver), delivery.posting.size_bytes);
  send(group, sender, receiver, size_bytes, delivery);
}

void Traffic::post_collective(StreamId stream) {
  Communicator& group = *ports_[stream].group.communicator;
  if (++group.arrivals < std::ssize(group.streams) || !members_agree(group)) return;
  group.arrivals = 0;
  for (const StreamId member : group.streams) {
    clocks_->note_under_way(member);
    ports_[member].awaited = 1;
  }
  const StepId cause = clocks_->streams()[stream].cause;
  if (is_even(group)) {
    start_even_collective(stream, cause);
  } else {
    start_uneven_all_to_all(group, cause);
  }
}

bool Traffic::is_even(const Communicator& group) const {
  return std::ranges::all_of(group.streams,
                             [&](StreamId member) { return ports_[member].collective->is_even(); });
}

bool Traffic::members_agree(const Communicator& group) const {
  const auto step_of = [&](int index) -> const RecordedCollective& {
    return *ports_[group.streams[index]].collective;
  };
  const auto members = static_cast<int>(group.streams.size());
  // Even counts need be compared with only one member's.
  const int receivers = is_even(group) ? 1 : members;
  for (int from = 0; from < members; ++from) {
    if (step_of(from).kind != step_of(0).kind || step_of(from).signature != step_of(0).signature)
      return false;
    for (int to = 0; to < receivers; ++to) {
      if (step_of(from).rows_to(to) != step_of(to).rows_from(from)) return false;
    }
  }
  return true;
}

// All its parts move in step, so it is one flow over all its links.
void Traffic::start_even_collective(StreamId last, StepId cause) {
  const RecordedCollective& collective = *ports_[last].collective;
  const GroupLayout& layout = ports_[last].group.communicator->layout(pattern_of(collective.kind));
  const CollectivePlan plan =
      plan_collective(topology_->cluster(), layout, collective.kind, collective.size_bytes);
  methods_[clocks_->streams()[last].next->label] = plan.method();
  usage_.note(collective.kind, layout, collective.size_bytes);
  bytes_.add({.nvlink = layout.traffic.nvlink}, plan.nvlink_bytes);
  bytes_.add({.network = layout.traffic.network, .spine = layout.traffic.spine},
             plan.network_bytes);

  // It counts as one flow on a NIC, or else on a port.
  const bool is_near = layout.network_uses.empty();
  const double size_bytes = is_near ? plan.nvlink_bytes * layout.nvlink_uses.front().share
                                    : plan.network_bytes * layout.network_uses.front().share;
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

// Each member goes on once its own messages have arrived.
void Traffic::start_uneven_all_to_all(Communicator& group, StepId cause) {
  const int members = group.members.size();
  for (int from = 0; from < members; ++from) {
    const RecordedCollective& step = *ports_[group.streams[from]].collective;
    usage_.note(step.kind, group.layout(Pattern::rings), step.size_bytes);
    for (int to = 0; to < members; ++to) {
      const auto size_bytes = static_cast<double>(step.rows_to(to) * step.row_bytes);
      if (size_bytes == 0 || to == from) continue;
      ++ports_[group.streams[from]].awaited;
      ++ports_[group.streams[to]].awaited;
      send(
          group, from, to, size_bytes,
          {group.streams[from], group.streams[to], 1, cause, {}, {size_bytes, false, members - 1}});
    }
  }
  const Picoseconds launched = after(events_->now(), topology_->cluster().nvlink.start.ll);
  for (const StreamId member : group.streams) arrive(member, 1, launched, cause);
}

bool Traffic::crosses_network(const Communicator& group, int sender, int receiver) const {
  return topology_->seat(group.members[sender]).domain !=
         topology_->seat(group.members[receiver]).domain;
}

void Traffic::send(Communicator& group, int sender, int receiver, double size_bytes,
                   Delivery delivery) {
  delivery.start = events_->now();
  if (sender == receiver) {
    complete(delivery);
    return;
  }
  const Route route = topology_->route(group.members[sender], group.members[receiver]);
  bytes_.add(route.tiers, size_bytes);
  delivery.posting.crosses_network = route.tiers.network > 0;
  start_flow(
      route.path(), size_bytes,
      send_bytes_per_second(topology_->cluster(), group.layout(Pattern::rings), delivery.posting),
      delivery);
}

void Traffic::start_flow(std::span<const LinkUse> path, double size_bytes,
                         double most_bytes_per_second, const Delivery& delivery) {
  if (size_bytes == 0) {
    complete(delivery);
    return;
  }
  if (free_deliveries_.empty()) {
    free_deliveries_.push_back(deliveries_.size());
    deliveries_.emplace_back();
  }
  const std::uint32_t tag = free_deliveries_.back();
  free_deliveries_.pop_back();
  deliveries_[tag] = delivery;
  flows_->start(path, size_bytes, most_bytes_per_second, tag);
}

void Traffic::deliver(std::uint32_t tag) {
  complete(deliveries_[tag]);
  free_deliveries_.push_back(tag);
}

// Latency follows the transfer. That gives the same ends, and lets an all-to-all's flows start
// together.
void Traffic::complete(const Delivery& delivery) {
  const Picoseconds now = events_->now();
  if (delivery.messages == 0) {
    const Picoseconds end = after(now, delivery.collective_latency_seconds);
    for (const StreamId member : ports_[delivery.from].group.communicator->streams)
      arrive(member, 1, end, delivery.cause);
    return;
  }
  const Picoseconds end = after(now, send_latency_seconds(topology_->cluster(), delivery.posting,
                                                          in_seconds(now - delivery.start)));
  arrive(delivery.from, delivery.messages, end, delivery.cause);
  arrive(delivery.to, delivery.messages, end, delivery.cause);
}

void Traffic::arrive(StreamId stream, std::uint32_t messages, Picoseconds time, StepId cause) {
  Port& port = ports_[stream];
  if (time > port.end) {
    port.end = time;
    port.cause = cause;
  }
  port.awaited -= messages;
  if (port.awaited > 0) return;
  port.exchange = nullptr;
  clocks_->end_at(stream, port.end, port.cause);
}

}  // namespace twinrank::simulate
