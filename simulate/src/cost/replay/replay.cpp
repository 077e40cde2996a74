#include "cost/replay/replay.h"

#include "cost/replay/explain.h"
#include "cost/replay/folding.h"
#include "cost/replay/traffic.h"

namespace twinrank::simulate {
namespace {

/// Ranks that are not in step have their events in no order, and each would wait for memory.
void prefetch_for(const Event& event, const Clocks& clocks, const Flows& flows,
                  const Traffic& traffic) {
  if (event.kind == Event::Kind::flow_ends) {
    const FlowGraph::Flow& flow = flows.graph().flows[event.subject];
    for (const LinkUse& use : flow.path) prefetch(flows.graph().links[use.link]);
    traffic.prefetch_delivery(flow.tag);
  } else if (event.kind != Event::Kind::rates_expire) {
    const Clocks::Stream& stream = clocks.streams()[event.subject];
    prefetch(clocks.ranks()[stream.rank]);
    // Most ranks have two streams, and a step's end may start either.
    const StreamId last = clocks.streams().size() - 1;
    prefetch(clocks.streams()[std::min(event.subject ^ 1, last)]);
    traffic.prefetch_post(stream.rank, std::min(event.subject | 1, last));
  }
}

void run_events(EventQueue& events, Clocks& clocks, Flows& flows, Traffic& traffic) {
  const auto post_all = [&] {
    while (const std::optional<StreamId> stream = clocks.take_posted()) traffic.post(*stream);
  };
  const auto foresee = [&](const Event& event) { prefetch_for(event, clocks, flows, traffic); };
  post_all();
  for (flows.settle(); events.advance(foresee); flows.settle()) {
    while (const std::optional<Event> event = events.take()) {
      if (event->kind == Event::Kind::compute_ends ||
          event->kind == Event::Kind::communication_ends) {
        clocks.handle(*event);
        post_all();
      } else if (const std::optional<std::uint32_t> tag = flows.handle(*event)) {
        traffic.deliver(*tag);
      }
    }
  }
}

}  // namespace

std::optional<Prediction> replay(const Recording& recording, const Cluster& cluster,
                                 const EstimateOptions& options) {
  const int world_size = recording.world_size();
  const int period =
      options.folding == Folding::clocks ? folding_period(recording, cluster) : world_size;
  const Topology topology(cluster, world_size, period);
  EventQueue events;
  Clocks clocks(recording, cluster, period, options.trace_ranks > 0, events);
  Flows flows(topology.usable_bytes_per_second(), events, options.exact);
  Traffic traffic(topology, clocks, flows, events);
  run_events(events, clocks, flows, traffic);
  if (!clocks.all_done()) return std::nullopt;
  return explain({recording, topology, clocks, flows, traffic}, options.trace_ranks);
}

}  // namespace twinrank::simulate
