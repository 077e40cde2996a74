#include "cost/network/flows.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

namespace twinrank::simulate {
namespace {

using State = FlowGraph::State;

/// Solving n flows exactly takes about n^2 / 2 visits.
constexpr std::size_t kMostExactFlows = 512;
/// Ends that only rounding separates are taken together.
constexpr double kTieSeconds = 4 / kPicosecondsASecond;

/// Of an evenly spread sample.
double rough_median(const std::vector<double>& values) {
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

void Flows::start(std::span<const LinkUse> path, double size_bytes, double most_bytes_per_second,
                  std::uint32_t tag) {
  ++started_;
  const FlowId id = new_flow();
  graph_.states[id] = State::moving;
  FlowGraph::Flow& flow = graph_.flows[id];
  flow.path.assign(path.begin(), path.end());
  flow.most_bytes_per_second = flow.bytes_per_second = most_bytes_per_second;
  flow.bytes_left = size_bytes;
  flow.updated = events_->now();
  flow.tag = tag;
  flow.listings = path.size();
  flow.episode = 0;

  bool is_alone = true;
  for (const auto& [link_id, share] : path) {
    FlowGraph::Link& link = graph_.links[link_id];
    link.entries.push_back({id, share});
    link.carried_bytes += size_bytes * share;
    is_alone &= link.live_entries++ == 0;
    flow.bytes_per_second = std::min(flow.bytes_per_second, link.bytes_per_second / share);
  }
  if (is_alone) {
    schedule_end(id, size_bytes / flow.bytes_per_second);
  } else {
    changed_links_.push_back(path.front().link);
  }
}

void Flows::schedule_end(FlowId id, double seconds) {
  const Picoseconds end = graph_.flows[id].end = after(events_->now(), seconds);
  events_->push({end, id, Event::Kind::flow_ends});
}

std::optional<std::uint32_t> Flows::handle(const Event& event) {
  if (event.kind == Event::Kind::rates_expire) {
    const auto expired = expiring_.extract(event.subject);
    for (const LinkId link : expired.mapped()) {
      if (graph_.links[link].last_solve == event.subject) changed_links_.push_back(link);
    }
    return std::nullopt;
  }
  // An event is left behind when its flow's rate changes.
  if (graph_.flows[event.subject].end != event.time) return std::nullopt;
  end(event.subject);
  return graph_.flows[event.subject].tag;
}

// The rates of the flows that shared its links are left until they expire.
void Flows::end(FlowId id) {
  FlowGraph::Flow& flow = graph_.flows[id];
  graph_.states[id] = State::ended;
  flow.end = Picoseconds(-1);
  episodes_[flow.episode].end = events_->now();
  for (const LinkUse& use : flow.path) {
    FlowGraph::Link& link = graph_.links[use.link];
    if (--link.live_entries == 0) drop_ended_entries(link);
  }
}

void Flows::drop_ended_entries(FlowGraph::Link& link) {
  if (link.entries.size() == link.live_entries) return;
  const auto ended = std::ranges::remove_if(link.entries, [&](const FlowGraph::Entry& entry) {
    if (graph_.states[entry.flow] != State::ended) return false;
    if (--graph_.flows[entry.flow].listings == 0) free_flows_.push_back(entry.flow);
    return true;
  });
  link.entries.erase(ended.begin(), ended.end());
}

void Flows::settle() {
  const std::uint32_t earlier_solves = solves_;
  for (const LinkId id : changed_links_) {
    const FlowGraph::Link& link = graph_.links[id];
    if (link.last_solve > earlier_solves || link.live_entries == 0) continue;
    gather_component(id);
    share_fairly(graph_, component_);
    schedule_component();
  }
  changed_links_.clear();
}

void Flows::gather_component(LinkId first) {
  component_.flows.clear();
  has_new_flows_ = false;
  component_.links.assign(1, first);
  component_.least_limit_bytes_per_second = kUnlimited;
  graph_.links[first].last_solve = ++solves_;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is read.
  for (std::size_t next = 0; next < component_.links.size(); ++next) {
    FlowGraph::Link& link = graph_.links[component_.links[next]];
    drop_ended_entries(link);
    graph_.each_flow(link, State::moving, [&](FlowId id) { add_to_component(id); });
  }
  has_shared_ |= component_.flows.size() > 1;
}

void Flows::add_to_component(FlowId id) {
  graph_.states[id] = State::rising;
  component_.flows.push_back(id);
  FlowGraph::Flow& flow = graph_.flows[id];
  const double moved_bytes = flow.bytes_per_second * in_seconds(events_->now() - flow.updated);
  flow.bytes_left = std::max(flow.bytes_left - moved_bytes, 0.0);
  flow.updated = events_->now();
  flow.end = Picoseconds(-1);
  has_new_flows_ |= flow.episode == 0;
  component_.least_limit_bytes_per_second =
      std::min(component_.least_limit_bytes_per_second, flow.most_bytes_per_second);
  for (const LinkUse& use : flow.path) {
    if (std::exchange(graph_.links[use.link].last_solve, solves_) != solves_)
      component_.links.push_back(use.link);
  }
}

/// Rates are kept for this share of the median flow's remaining time. The work is about twice the
/// flows over it, and the error under half of it.
double Flows::tolerance() const {
  const std::size_t flows = component_.flows.size();
  if (always_exact_ || flows <= kMostExactFlows) return 0;
  return std::clamp(std::sqrt(static_cast<double>(flows)) / 10'000, 0.01, 0.1);
}

// Only the flows that end before the next solve need an event.
void Flows::schedule_component() {
  seconds_left_.clear();
  for (const FlowId id : component_.flows) {
    seconds_left_.push_back(graph_.flows[id].bytes_left / graph_.flows[id].bytes_per_second);
  }
  const double soonest = std::ranges::min(seconds_left_);
  const double tied = soonest + kTieSeconds;
  const double horizon =
      tolerance() > 0 ? std::max(tied, tolerance() * rough_median(seconds_left_)) : tied;
  double last = soonest;
  for (std::size_t i = 0; i < seconds_left_.size(); ++i) {
    if (seconds_left_[i] > horizon) continue;
    schedule_end(component_.flows[i], seconds_left_[i]);

    last = std::max(last, seconds_left_[i]);
  }
  if (last > tied && has_new_flows_) begin_episode();
  expiring_.emplace(solves_, component_.links);
  events_->push({after(events_->now(), last), solves_, Event::Kind::rates_expire});
}

void Flows::begin_episode() {
  Episode episode{events_->now()};
  std::unordered_map<LinkId, double> loads_bytes;
  for (const FlowId id : component_.flows) {
    FlowGraph::Flow& flow = graph_.flows[id];
    if (flow.episode != 0) continue;
    flow.episode = episodes_.size();
    episode.least_seconds =
        std::max(episode.least_seconds, flow.bytes_left / flow.most_bytes_per_second);
    for (const auto& [link, share] : flow.path) loads_bytes[link] += flow.bytes_left * share;
  }
  for (const auto& [link, load_bytes] : loads_bytes) {
    episode.least_seconds =
        std::max(episode.least_seconds, load_bytes / graph_.links[link].bytes_per_second);
  }
  episodes_.push_back(episode);
}

Solver Flows::summary() const {
  Solver solver{.flows = started_,
                .sharing = has_shared_ ? Solver::Sharing::exact : Solver::Sharing::none};
  for (const Episode& episode : std::span(episodes_).subspan(1)) {
    solver.sharing = Solver::Sharing::approximate;
    const double seconds = in_seconds(episode.end - episode.start);
    if (seconds > 0)
      solver.error_bound = std::max(solver.error_bound, 1 - (episode.least_seconds / seconds));
  }
  return solver;
}

}  // namespace twinrank::simulate
