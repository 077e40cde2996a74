#include "cost/network.h"

#include <algorithm>
#include <bit>
#include <map>

namespace twinrank::simulate {
namespace {

using internal::Meeting;

double latency_seconds(const Link& link) {
  return std::chrono::duration<double>(link.latency).count();
}

double rate(const Link& link) { return link.bytes_per_second * link.efficiency; }

double drain_seconds(const Link& link, double sent_bytes, double received_bytes) {
  return latency_seconds(link) + (std::max(sent_bytes, received_bytes) / rate(link));
}

/// (n-1)/n of the input, which is what each member of a ring sends to reduce or gather it.
double others_share_bytes(const internal::Operand& whole, const Meeting& meeting) {
  const auto members = static_cast<double>(meeting.size());
  return static_cast<double>(whole.size_bytes()) * (members - 1) / members;
}

}  // namespace

TierBytes Network::route(int from_rank, int to_rank, std::int64_t size_bytes) const {
  if (from_rank == to_rank) return {};
  const auto bytes = static_cast<double>(size_bytes);
  return domain_of(from_rank) == domain_of(to_rank) ? TierBytes{.nvlink = bytes}
                                                    : TierBytes{.network = bytes};
}

PortLoad Network::load_of(const internal::Step& exchange) const {
  const auto total = [&](const op::Messages& messages) {
    TierBytes bytes;
    for (const op::Message& message : messages) {
      bytes +=
          route(exchange.rank, exchange.group->members[message.peer], message.payload.size_bytes());
    }
    return bytes;
  };
  const auto& messages = std::get<op::Exchange>(exchange.operation);
  return {total(messages.sends), total(messages.receives)};
}

double Network::message_seconds(int from_rank, int to_rank, const PortLoad& sender,
                                const PortLoad& receiver) const {
  if (from_rank == to_rank) return 0;
  return domain_of(from_rank) == domain_of(to_rank)
             ? drain_seconds(cluster_->nvlink, sender.sent.nvlink, receiver.received.nvlink)
             : drain_seconds(cluster_->network, sender.sent.network, receiver.received.network);
}

CollectiveCost Network::cost_of(const Meeting& meeting) const {
  return std::visit([&](const auto& first) { return this->cost(first, meeting); },
                    std::get<op::Collective>(meeting.front()->operation));
}

// Across domains, as many rings run side by side as a domain has members, each leaving it through
// another member's link. Latency is a tree's, since NCCL turns to one where latency matters.
CollectiveCost Network::ring_cost(const Meeting& meeting, double sent_bytes, int passes) const {
  std::map<int, int> members_by_domain;
  for (const internal::Step* step : meeting) ++members_by_domain[domain_of(step->rank)];
  const std::size_t domains = members_by_domain.size();
  const auto [fewest, most] =
      std::ranges::minmax_element(members_by_domain, {}, &std::pair<const int, int>::second);

  const double nvlink_seconds = most->second > 1 ? sent_bytes / rate(cluster_->nvlink) : 0;
  const double network_seconds =
      domains > 1 ? sent_bytes / (fewest->second * rate(cluster_->network)) : 0;
  const auto tree_levels = [](std::size_t leaves) {
    return static_cast<double>(std::bit_width(leaves - 1));
  };
  const double latency = (tree_levels(most->second) * latency_seconds(cluster_->nvlink)) +
                         (tree_levels(domains) * latency_seconds(cluster_->network));
  const auto crossings = static_cast<double>(domains > 1 ? domains : 0);
  return {
      std::vector(meeting.size(), passes * (latency + std::max(nvlink_seconds, network_seconds))),
      {passes * sent_bytes * (static_cast<double>(meeting.size()) - crossings),
       passes * sent_bytes * crossings}};
}

CollectiveCost Network::cost(const op::AllGather& first, const Meeting& meeting) const {
  return ring_cost(meeting, others_share_bytes(first.out, meeting), 1);
}

CollectiveCost Network::cost(const op::AllReduce& first, const Meeting& meeting) const {
  return ring_cost(meeting, others_share_bytes(first.x, meeting), 2);
}

CollectiveCost Network::cost(const op::ReduceScatter& first, const Meeting& meeting) const {
  return ring_cost(meeting, others_share_bytes(first.x, meeting), 1);
}

CollectiveCost Network::cost(const op::Broadcast& first, const Meeting& meeting) const {
  CollectiveCost cost = ring_cost(meeting, static_cast<double>(first.x.size_bytes()), 1);
  // The ring is not closed: nothing goes back to the root.
  (cost.traffic.network > 0 ? cost.traffic.network : cost.traffic.nvlink) -=
      static_cast<double>(first.x.size_bytes());
  return cost;
}

CollectiveCost Network::cost(const op::AllToAll& first, const Meeting& meeting) const {
  const std::int64_t members = std::ssize(meeting);
  const std::int64_t row_bytes = first.row_bytes();
  std::vector<int> ranks(members);
  std::ranges::transform(meeting, ranks.begin(), &internal::Step::rank);
  const auto for_each_message = [&](const auto& visit) {
    for (std::int64_t from = 0; from < members; ++from) {
      const auto& send_rows = internal::member_op<op::AllToAll>(meeting, from).send_rows;
      for (std::int64_t to = 0; to < members; ++to) {
        if (send_rows[to] > 0) visit(from, to, send_rows[to] * row_bytes);
      }
    }
  };

  CollectiveCost cost{std::vector<double>(members)};
  std::vector<PortLoad> loads(members);
  for_each_message([&](std::int64_t from, std::int64_t to, std::int64_t size_bytes) {
    const TierBytes bytes = route(ranks[from], ranks[to], size_bytes);
    loads[from].sent += bytes;
    loads[to].received += bytes;
    cost.traffic += bytes;
  });
  for_each_message([&](std::int64_t from, std::int64_t to, std::int64_t /*size_bytes*/) {
    const double seconds = message_seconds(ranks[from], ranks[to], loads[from], loads[to]);
    cost.seconds[from] = std::max(cost.seconds[from], seconds);
    cost.seconds[to] = std::max(cost.seconds[to], seconds);
  });
  return cost;
}

}  // namespace twinrank::simulate
