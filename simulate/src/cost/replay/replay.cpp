// Replays a trace as a discrete-event simulation, which has three parts. Clocks advances each
// rank's streams, Traffic matches the ranks' communication and turns it into transfers, and Flows
// shares the links among those transfers. A ring whose flows never share a link needs no events
// (see shift_rounds.h).

#include "cost/replay/replay.h"

#include "cost/network/rack_placement.h"
#include "cost/prices/deepep.h"
#include "cost/prices/kernels.h"
#include "cost/replay/explain.h"
#include "cost/replay/folding.h"
#include "cost/replay/shift_rounds.h"
#include "cost/replay/traffic.h"
#include "cost/script/script_load.h"

namespace twinrank::simulate {
namespace {

/// Prefetches the state that an upcoming event will touch. With jitter, consecutive events belong
/// to unrelated ranks, and in a large world each of them would otherwise miss the cache.
void prefetch_for(const Event& event, const Clocks& clocks, const Flows& flows,
                  const Traffic& traffic) {
  if (event.kind == Event::Kind::flow_ends) {
    const FlowGraph::Flow& flow = flows.graph().flows[event.subject];
    for (const LinkUse& use : flow.path) prefetch(flows.graph().links[use.link]);
    traffic.prefetch_delivery(flow.tag);
  } else if (event.kind != Event::Kind::rates_expire) {
    const Clocks::Stream& stream = clocks.streams()[event.subject];
    prefetch(clocks.ranks()[stream.rank]);
    // Most ranks have two streams, with ids 2n and 2n + 1, and a step's end may start either one.
    const StreamId last = clocks.streams().size() - 1;
    prefetch(clocks.streams()[std::min(event.subject ^ 1, last)]);
    traffic.prefetch_post(stream.rank, std::min(event.subject | 1, last));
  }
}

/// The event loop. All events of one instant are handled before the flows' rates are solved again,
/// so ranks that start their transfers together cost one solve and not one each.
void run_events(EventQueue& events, Clocks& clocks, Flows& flows, Traffic& traffic) {
  const auto post_all = [&] {
    while (const std::optional<StreamId> stream = clocks.take_posted()) traffic.post(*stream);
  };
  const auto prefetch_event = [&](const Event& event) {
    prefetch_for(event, clocks, flows, traffic);
  };
  post_all();
  flows.update_rates();
  while (events.advance(prefetch_event)) {
    while (const std::optional<Event> event = events.take()) {
      if (event->kind != Event::Kind::flow_ends && event->kind != Event::Kind::rates_expire) {
        clocks.handle(*event);
        post_all();
      } else if (const std::optional<std::uint32_t> tag = flows.handle(*event)) {
        traffic.deliver(*tag);
      }
    }
    flows.update_rates();
    if (clocks.history().needs_compacting()) clocks.compact_history(traffic.causes_in_use());
  }
}

Topology topology_for(const internal::TraceData& trace, const Cluster& cluster, Folding folding) {
  return {cluster, folding == Folding::clocks ? symmetry_of(trace, cluster)
                                              : Symmetry::none(trace.world_size())};
}

}  // namespace

Replay::Replay(const internal::TraceData& trace, const Cluster& cluster,
               const EstimateOptions& options, StepSpans* spans)
    : trace_(&trace),
      options_(options),
      spans_(spans),
      topology_(topology_for(trace, cluster, options.folding)),
      kernel_times_(price_kernels(trace, cluster)) {}

Clocks Replay::start_clocks(EventQueue* events) const {
  return {*trace_,
          kernel_times_,
          topology_.cluster(),
          topology_.symmetry(),
          {.keeps_timeline = options_.trace_ranks > 0,
           .issue_time = issue_time_of(*trace_, topology_.cluster()),
           .spans = spans_},
          events};
}

std::optional<Prediction> Replay::by_events() const {
  EventQueue events;
  Clocks clocks = start_clocks(&events);
  Flows flows(topology_.usable_bytes_per_second(), events, options_.exact);
  Traffic traffic(*trace_, topology_, clocks, flows, events, options_.exact);
  run_events(events, clocks, flows, traffic);
  if (!clocks.all_done()) return std::nullopt;
  return explain({*trace_, topology_, clocks, flows, traffic.totals()}, options_.trace_ranks);
}

std::optional<Prediction> Replay::by_rounds() const {
  if (!has_only_shifts(*trace_)) return std::nullopt;
  Clocks clocks = start_clocks(/*events=*/nullptr);
  // No flow is started here, so the queue stays empty.
  EventQueue events;
  Flows flows(topology_.usable_bytes_per_second(), events, options_.exact);
  const std::optional<TrafficTotals> totals = run_shift_rounds(*trace_, topology_, clocks, flows);
  if (!totals) return std::nullopt;
  return explain({*trace_, topology_, clocks, flows, *totals}, options_.trace_ranks);
}

std::vector<Picoseconds> price_kernels(const internal::TraceData& trace, const Cluster& cluster) {
  std::vector<Picoseconds> times;
  times.reserve(trace.kernels.size());
  for (const trace::Kernel& kernel : trace.kernels) {
    times.push_back(after(Picoseconds{0}, stream_seconds(kernel, cluster)));
  }
  return times;
}

Prediction price_and_replay(const Trace& trace, const Cluster& cluster,
                            const EstimateOptions& options, StepSpans* spans) {
  const int world_size = trace.data().world_size();
  const int nodes = scheduled_nodes_per_rack(cluster, world_size, group_spans(trace.data()));
  Cluster placed = under_load_of(trace.data(), cluster);
  if (nodes < cluster.nodes_per_nvlink_domain) placed = with_nodes_per_rack(placed, nodes);
  if (uses_deepep(trace.data())) placed.gpu.overlap_slowdown = deepep_share_of_sms(cluster);
  const Replay replay(trace.data(), placed, options, spans);
  std::optional<Prediction> prediction = replay.by_rounds();
  if (!prediction) prediction = replay.by_events();
  if (prediction) {
    if (const auto note = idle_gpus_note(cluster, world_size, nodes))
      prediction->warnings.push_back(*note);
    return *std::move(prediction);
  }
  // The replay is built for speed, and knows only that it is stuck. The diagnosis says why.
  trace.diagnose();
  throw Fault("the replay is stuck, though the ranks' communication matches; please report this");
}

}  // namespace twinrank::simulate
