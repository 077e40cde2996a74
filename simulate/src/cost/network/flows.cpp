// Keeps the flows' rates and end times up to date as flows start and end (see flows.h). A
// "component" is a set of flows that are connected by shared links, and a "solve" computes one
// component's max-min fair rates. A link carries `share` bytes for each byte of a flow.

#include "cost/network/flows.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

namespace twinrank::simulate {
namespace {

using State = FlowGraph::State;

/// An exact run solves again after each of n flows ends, which visits about n^2 / 2 flows in all.
constexpr std::size_t kMaxExactFlows = 512;
/// Flows whose end times differ only by rounding end in the same batch, with one solve after them.
constexpr double kTieSeconds = 4 / kPicosecondsPerSecond;
/// As a flow's `end`, this matches no event's time, so any queued end of the flow is ignored.
constexpr Picoseconds kNoQueuedEnd{-1};

/// The median of an evenly spaced sample, which takes constant time for any number of flows.
double sampled_median(const std::vector<double>& values) {
  constexpr std::size_t kSamples = 257;
  std::vector<double> sample(kSamples);
  for (std::size_t i = 0; i < kSamples; ++i) sample[i] = values[i * values.size() / kSamples];
  std::ranges::nth_element(sample, sample.begin() + (kSamples / 2));
  return sample[kSamples / 2];
}

}  // namespace

Flows::Flows(const std::vector<double>& link_bytes_per_second, EventQueue& events,
             bool always_exact)
    : events_(&events), always_exact_(always_exact) {
  graph_.links.reserve(link_bytes_per_second.size());
  for (const double rate : link_bytes_per_second) graph_.links.push_back({rate});
}

FlowId Flows::new_flow() {
  if (free_flows_.empty()) {
    graph_.flows.emplace_back();
    graph_.states.emplace_back();
    return graph_.flows.size() - 1;
  }
  const FlowId id = free_flows_.back();
  free_flows_.pop_back();
  return id;
}

void Flows::start(std::span<const LinkUse> path, double size_bytes, double max_bytes_per_second,
                  std::uint32_t tag) {
  ++flows_started_;
  const FlowId id = new_flow();
  graph_.states[id] = State::active;
  FlowGraph::Flow& flow = graph_.flows[id];
  flow.path.assign(path.begin(), path.end());
  flow.max_bytes_per_second = max_bytes_per_second;
  flow.bytes_per_second = lone_bytes_per_second(path, max_bytes_per_second);
  flow.bytes_left = size_bytes;
  flow.updated = events_->now();
  flow.tag = tag;
  flow.link_entries = path.size();
  flow.approximation = 0;

  bool is_alone = true;
  for (const auto& [link_id, share] : path) {
    FlowGraph::Link& link = graph_.links[link_id];
    link.entries.push_back({id, share});
    link.carried_bytes += size_bytes * share;
    if (link.live_entries > 0) is_alone = false;
    ++link.live_entries;
  }
  if (is_alone) {
    schedule_end(id, size_bytes / flow.bytes_per_second);
  } else {
    // Any one link of the path leads `update_rates` to the whole component.
    changed_links_.push_back(path.front().link);
  }
}

double Flows::lone_bytes_per_second(std::span<const LinkUse> path,
                                    double max_bytes_per_second) const {
  double rate = max_bytes_per_second;
  for (const auto& [link, share] : path)
    rate = std::min(rate, graph_.links[link].bytes_per_second / share);
  return rate;
}

void Flows::add_lone_flows(std::span<const LinkUse> path, double size_bytes, std::int64_t count) {
  flows_started_ += count;
  for (const auto& [link, share] : path) {
    graph_.links[link].carried_bytes += size_bytes * share * static_cast<double>(count);
  }
}

void Flows::add_approximation(Picoseconds start, double lower_bound_seconds) {
  approximations_.push_back({start, events_->now(), lower_bound_seconds});
}

void Flows::schedule_end(FlowId id, double seconds) {
  const Picoseconds end = after(events_->now(), seconds);
  graph_.flows[id].end = end;
  events_->push({end, id, Event::Kind::flow_ends});
}

std::optional<std::uint32_t> Flows::handle(const Event& event) {
  if (event.kind == Event::Kind::rates_expire) {
    const auto expired = links_by_solve_.extract(event.subject);
    for (const LinkId link : expired.mapped()) {
      // A link that has been solved again since then has a newer expiry.
      if (graph_.links[link].last_solve == event.subject) changed_links_.push_back(link);
    }
    return std::nullopt;
  }
  // Events cannot be cancelled, so a stale one remains whenever a flow's rate changes.
  if (graph_.flows[event.subject].end != event.time) return std::nullopt;
  end(event.subject);
  return graph_.flows[event.subject].tag;
}

// Ending a flow triggers no solve. The component's `rates_expire` event does that.
void Flows::end(FlowId id) {
  FlowGraph::Flow& flow = graph_.flows[id];
  graph_.states[id] = State::ended;
  flow.end = kNoQueuedEnd;
  approximations_[flow.approximation].end = events_->now();
  for (const LinkUse& use : flow.path) {
    FlowGraph::Link& link = graph_.links[use.link];
    if (--link.live_entries == 0) drop_ended_entries(link);
  }
}

/// Removes ended flows from the link's list. A flow's id becomes free once no link lists the flow.
void Flows::drop_ended_entries(FlowGraph::Link& link) {
  if (link.entries.size() == link.live_entries) return;
  const auto ended = std::ranges::remove_if(link.entries, [&](const FlowGraph::Entry& entry) {
    if (graph_.states[entry.flow] != State::ended) return false;
    if (--graph_.flows[entry.flow].link_entries == 0) free_flows_.push_back(entry.flow);
    return true;
  });
  link.entries.erase(ended.begin(), ended.end());
}

void Flows::update_rates() {
  const std::uint32_t earlier_solves = solve_count_;
  for (const LinkId id : changed_links_) {
    const FlowGraph::Link& link = graph_.links[id];
    // Skip a link that is idle, or that this call has already solved as part of a component.
    if (link.last_solve > earlier_solves || link.live_entries == 0) continue;
    gather_component(id);
    solve_max_min(graph_, component_);
    schedule_component();
  }
  changed_links_.clear();
}

/// Finds the connected component of `first`, breadth first. `last_solve` marks the visited links.
void Flows::gather_component(LinkId first) {
  component_.flows.clear();
  has_unapproximated_flows_ = false;
  component_.links.assign(1, first);
  component_.lowest_cap_bytes_per_second = kUnlimited;
  graph_.links[first].last_solve = ++solve_count_;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is read.
  for (std::size_t next = 0; next < component_.links.size(); ++next) {
    FlowGraph::Link& link = graph_.links[component_.links[next]];
    drop_ended_entries(link);
    graph_.for_each_flow(link, State::active, [&](FlowId id) { add_to_component(id); });
  }
  any_link_was_shared_ |= component_.flows.size() > 1;
}

/// Credits the flow with the bytes sent at its old rate, and invalidates its queued end.
void Flows::add_to_component(FlowId id) {
  graph_.states[id] = State::unfixed;
  component_.flows.push_back(id);
  FlowGraph::Flow& flow = graph_.flows[id];
  const double moved_bytes = flow.bytes_per_second * in_seconds(events_->now() - flow.updated);
  flow.bytes_left = std::max(flow.bytes_left - moved_bytes, 0.0);
  flow.updated = events_->now();
  flow.end = kNoQueuedEnd;
  has_unapproximated_flows_ |= flow.approximation == 0;
  component_.lowest_cap_bytes_per_second =
      std::min(component_.lowest_cap_bytes_per_second, flow.max_bytes_per_second);
  for (const LinkUse& use : flow.path) {
    if (std::exchange(graph_.links[use.link].last_solve, solve_count_) != solve_count_)
      component_.links.push_back(use.link);
  }
}

/// Approximated rates are kept for this fraction of the median flow's remaining time, and 0 means
/// exact. Running n flows to their end visits about 2n / tolerance flows, and the error stays under
/// about half the tolerance. To limit that work, the tolerance grows from 1% at 10,000 flows to 10%
/// at a million.
double Flows::tolerance() const {
  const std::size_t flows = component_.flows.size();
  if (always_exact_ || flows <= kMaxExactFlows) return 0;
  return std::clamp(std::sqrt(static_cast<double>(flows)) / 10'000, 0.01, 0.1);
}

/// Queues the ends of the flows that finish before the next solve, and a `rates_expire` event at
/// the last of those ends. The other flows will get new rates first, so they need no event yet.
void Flows::schedule_component() {
  seconds_left_.clear();
  for (const FlowId id : component_.flows) {
    seconds_left_.push_back(graph_.flows[id].bytes_left / graph_.flows[id].bytes_per_second);
  }
  const double first_end_seconds = std::ranges::min(seconds_left_);
  const double tie_seconds = first_end_seconds + kTieSeconds;
  // The flows that end within this time keep their present rates until they end.
  const double horizon_seconds =
      tolerance() > 0 ? std::max(tie_seconds, tolerance() * sampled_median(seconds_left_))
                      : tie_seconds;
  double last_end_seconds = first_end_seconds;
  for (std::size_t i = 0; i < seconds_left_.size(); ++i) {
    if (seconds_left_[i] > horizon_seconds) continue;
    schedule_end(component_.flows[i], seconds_left_[i]);
    last_end_seconds = std::max(last_end_seconds, seconds_left_[i]);
  }
  // If only tied flows end in this batch, no bandwidth goes unused, and the rates are still exact.
  if (last_end_seconds > tie_seconds && has_unapproximated_flows_) begin_approximation();
  links_by_solve_.emplace(solve_count_, component_.links);
  events_->push({after(events_->now(), last_end_seconds), solve_count_, Event::Kind::rates_expire});
}

/// Records a lower bound on the time of the component's flows that are approximated for the first
/// time.
void Flows::begin_approximation() {
  Approximation approximation{events_->now()};
  std::unordered_map<LinkId, double> loads_bytes;
  for (const FlowId id : component_.flows) {
    FlowGraph::Flow& flow = graph_.flows[id];
    if (flow.approximation != 0) continue;
    flow.approximation = approximations_.size();
    approximation.lower_bound_seconds =
        std::max(approximation.lower_bound_seconds, flow.bytes_left / flow.max_bytes_per_second);
    for (const auto& [link, share] : flow.path) loads_bytes[link] += flow.bytes_left * share;
  }
  for (const auto& [link, load_bytes] : loads_bytes) {
    approximation.lower_bound_seconds = std::max(approximation.lower_bound_seconds,
                                                 load_bytes / graph_.links[link].bytes_per_second);
  }
  approximations_.push_back(approximation);
}

// An exact solution would take at least `lower_bound_seconds` for each approximated set, so it
// could be faster by at most 1 - lower bound / simulated time. The worst set gives the reported
// bound.
Solver Flows::summary() const {
  Solver solver{.flows = flows_started_,
                .sharing = any_link_was_shared_ ? Solver::Sharing::exact : Solver::Sharing::none};
  for (const Approximation& approximation : std::span(approximations_).subspan(1)) {
    solver.sharing = Solver::Sharing::approximate;
    const double seconds = in_seconds(approximation.end - approximation.start);
    if (seconds > 0) {
      solver.error_bound =
          std::max(solver.error_bound, 1 - (approximation.lower_bound_seconds / seconds));
    }
  }
  return solver;
}

}  // namespace twinrank::simulate
