// Replays a trace as a discrete-event simulation, which has three parts. Clocks advances each
// rank's streams, Traffic matches the ranks' communication and turns it into transfers, and Flows
// shares the links among those transfers.

#include "cost/replay/replay.h"

#include "cost/network/rack_placement.h"
#include "cost/prices/kernels.h"
#include "cost/replay/explain.h"
#include "cost/replay/folding.h"
#include "cost/replay/traffic.h"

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
      if (event->kind == Event::Kind::compute_ends ||
          event->kind == Event::Kind::communication_ends) {
        clocks.handle(*event);
        post_all();
      } else if (const std::optional<std::uint32_t> tag = flows.handle(*event)) {
        traffic.deliver(*tag);
      }
    }
    flows.update_rates();
  }
}

/// Returns nullopt if some step never ends, because the ranks deadlock or disagree.
std::optional<Prediction> try_replay(const internal::TraceData& trace, const Cluster& cluster,
                                     const EstimateOptions& options) {
  const int world_size = trace.world_size();
  // In a symmetric run, only the first `period` ranks need to be simulated.
  const int period =
      options.folding == Folding::clocks ? folding_period(trace, cluster) : world_size;
  const Topology topology(cluster, world_size, period);
  const std::vector<Picoseconds> kernel_times = price_kernels(trace, cluster);
  EventQueue events;
  Clocks clocks(trace, kernel_times, cluster, period, /*keeps_starts=*/options.trace_ranks > 0,
                events);
  Flows flows(topology.usable_bytes_per_second(), events, options.exact);
  Traffic traffic(trace, topology, clocks, flows, events);
  run_events(events, clocks, flows, traffic);
  if (!clocks.all_done()) return std::nullopt;
  return explain({trace, topology, clocks, flows, traffic}, options.trace_ranks);
}

}  // namespace

std::vector<Picoseconds> price_kernels(const internal::TraceData& trace, const Cluster& cluster) {
  std::vector<Picoseconds> times;
  times.reserve(trace.kernels.size());
  for (const trace::Kernel& kernel : trace.kernels) {
    times.push_back(after(Picoseconds{0}, stream_seconds(kernel, cluster)));
  }
  return times;
}

Prediction price_and_replay(const Trace& trace, const Cluster& cluster,
                            const EstimateOptions& options) {
  const int world_size = trace.data().world_size();
  const int nodes = scheduled_nodes_per_rack(cluster, world_size, group_spans(trace.data()));
  const std::optional<std::string> idle_gpus = idle_gpus_note(cluster, world_size, nodes);
  if (std::optional<Prediction> prediction =
          idle_gpus ? try_replay(trace.data(), with_nodes_per_rack(cluster, nodes), options)
                    : try_replay(trace.data(), cluster, options)) {
    if (idle_gpus) prediction->warnings.push_back(*idle_gpus);
    return *std::move(prediction);
  }
  // The replay is built for speed, and knows only that it is stuck. The diagnosis says why.
  trace.diagnose();
  throw Fault("the replay is stuck, though the ranks' communication matches; please report this");
}

}  // namespace twinrank::simulate
