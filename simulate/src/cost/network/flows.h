#pragma once

// Transfers in progress, which share their links fairly. Each set of flows is solved in the
// cheapest way that is valid: a flow that is alone on its links needs no solving, a small set is
// solved again whenever one of it ends, and a large set only each time that a small share has
// ended.

#include <map>
#include <optional>
#include <span>

#include "cost/event_queue.h"
#include "cost/network/max_min.h"

namespace twinrank::simulate {

class Flows {
 public:
  Flows(const std::vector<double>& link_bytes_per_second, EventQueue& events, bool always_exact);

  /// `tag` comes back when it ends. It must have some bytes.
  void start(std::span<const LinkUse> path, double size_bytes, double most_bytes_per_second,
             std::uint32_t tag);
  /// For the events that it has queued. It returns the tag of a flow that has ended.
  std::optional<std::uint32_t> handle(const Event& event);
  /// Brings the rates up to date. It is called after the last event of each moment.
  void settle();

  const FlowGraph& graph() const { return graph_; }
  /// Its `flows`, `sharing` and `error_bound`.
  Solver summary() const;

 private:
  /// Flows that were first approximated together.
  struct Episode {
    Picoseconds start{}, end{};
    /// What their busiest link needs, which no sharing can beat.
    double least_seconds = 0;
  };

  FlowId new_flow();
  void schedule_end(FlowId id, double seconds);
  void end(FlowId id);
  void drop_ended_entries(FlowGraph::Link& link);

  void gather_component(LinkId first);
  void add_to_component(FlowId id);
  void schedule_component();
  double tolerance() const;
  void begin_episode();

  EventQueue* events_;
  bool always_exact_;
  FlowGraph graph_;
  std::vector<FlowId> free_flows_;
  std::vector<LinkId> changed_links_;
  /// By the number of a solve: its links, whose rates hold only until its event.
  std::map<std::uint32_t, std::vector<LinkId>> expiring_;
  std::uint32_t solves_ = 0;
  Component component_;
  /// Whether it has any that are in no episode.
  bool has_new_flows_ = false;
  std::vector<double> seconds_left_;
  std::vector<Episode> episodes_{1};
  std::int64_t started_ = 0;
  bool has_shared_ = false;
};

}  // namespace twinrank::simulate
