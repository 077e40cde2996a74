#include "cost/replay/replay.h"

#include "cost/replay/explain.h"
#include "cost/replay/folding.h"
#include "cost/replay/traffic.h"

namespace twinrank::simulate {
namespace {

void run_events(EventQueue& events, Clocks& clocks, Flows& flows, Traffic& traffic) {
  const auto post_all = [&] {
    while (const std::optional<StreamId> stream = clocks.take_posted()) traffic.post(*stream);
  };
  post_all();
  for (flows.settle(); events.advance(); flows.settle()) {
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
