#pragma once

// The transfers in progress, as flows that share links max-min fairly (see max_min.h). Fair rates
// change whenever a flow starts or ends. Each set of flows that is connected by shared links is
// handled in the cheapest of three ways:
//
// - A flow that is alone on its links runs at its bottleneck's rate, with no solve.
// - A set of up to 512 flows is solved again at every start and end, which is exact.
// - A larger set keeps its rates while a batch of its flows ends, and is only then solved again.
//
// The last way is an approximation: bandwidth that an ended flow frees stays unused until the next
// solve. No link is ever overloaded, and `summary` reports a bound on the error.

#include <map>
#include <optional>
#include <span>

#include "cost/event_queue.h"
#include "cost/network/max_min.h"

namespace twinrank::simulate {

class Flows {
 public:
  /// `link_bytes_per_second` is indexed by LinkId. `always_exact` turns the approximation off.
  Flows(const std::vector<double>& link_bytes_per_second, EventQueue& events, bool always_exact);

  /// Starts a flow now. `size_bytes` must be above 0. `handle` returns `tag` when the flow ends.
  void start(std::span<const LinkUse> path, double size_bytes, double max_bytes_per_second,
             std::uint32_t tag);
  /// Handles a `flow_ends` or `rates_expire` event. Returns the flow's tag if a flow has ended.
  std::optional<std::uint32_t> handle(const Event& event);
  /// Solves the sets of flows whose rates are out of date. Call this after the last event of each
  /// timestamp, so that flows that start together cost one solve.
  void update_rates();

  /// The rate of a flow that has its links to itself.
  double lone_bytes_per_second(std::span<const LinkUse> path, double max_bytes_per_second) const;
  /// Adds `count` flows to the totals, which the caller has timed at that rate without `start`.
  void add_lone_flows(std::span<const LinkUse> path, double size_bytes, std::int64_t count);
  /// Adds to the error bound some transfers that the caller has approximated from `start` until
  /// now, and that no way of sharing the links could have finished within less than
  /// `lower_bound_seconds`.
  void add_approximation(Picoseconds start, double lower_bound_seconds);

  const FlowGraph& graph() const { return graph_; }
  /// Fills in the fields `flows`, `sharing` and `error_bound`.
  Solver summary() const;

 private:
  /// A set of flows whose rates were first approximated by the same solve.
  struct Approximation {
    /// From that solve until the last of the flows ends.
    Picoseconds start{}, end{};
    /// No way of sharing the links can finish the flows sooner: the larger of the time that their
    /// busiest link needs, and the time that any one flow needs at its own cap.
    double lower_bound_seconds = 0;
  };

  FlowId new_flow();
  void schedule_end(FlowId id, double seconds);
  void end(FlowId id);
  void drop_ended_entries(FlowGraph::Link& link);

  void gather_component(LinkId first);
  void add_to_component(FlowId id);
  void schedule_component();
  double tolerance() const;
  void begin_approximation();

  EventQueue* events_;
  bool always_exact_;
  FlowGraph graph_;
  std::vector<FlowId> free_flows_;
  /// One or more links of each component that `update_rates` must solve.
  std::vector<LinkId> changed_links_;
  /// The links of each solve whose `rates_expire` event is still queued, by the solve's number.
  std::map<std::uint32_t, std::vector<LinkId>> links_by_solve_;
  std::uint32_t solve_count_ = 0;
  // Scratch space for the solve in progress.
  Component component_;
  bool has_unapproximated_flows_ = false;
  std::vector<double> seconds_left_;
  /// Entry 0 is a placeholder for the flows that were never approximated.
  std::vector<Approximation> approximations_{1};
  std::int64_t flows_started_ = 0;
  bool any_link_was_shared_ = false;
};

}  // namespace twinrank::simulate
