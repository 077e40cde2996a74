// Turns a finished replay into a Prediction: the time, the critical path, the busiest links, and
// the caveats. A step is one kernel or communication call, and its `cause` is the step, on any
// rank, whose end allowed it to proceed.

#include "cost/replay/explain.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "cost/network/rack_placement.h"
#include "cost/prices/deepep.h"
#include "cost/prices/kernel_evidence.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/deepep_nodes.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/trace/memory_use.h"

namespace twinrank::simulate {
namespace {

void add_slowest_rank(const Clocks& clocks, Prediction& prediction) {
  const auto end_of = [&](const Clocks::Rank& rank) {
    return clocks.history()[rank.last_step].end;
  };
  const auto slowest = std::ranges::max_element(clocks.ranks(), {}, end_of);
  prediction.time = end_of(*slowest);
  prediction.slowest_rank = static_cast<int>(slowest - clocks.ranks().begin());
  prediction.compute_time = slowest->compute;
  prediction.exposed_communication_time = slowest->exposed_communication;
  prediction.idle_time = prediction.time - slowest->compute - slowest->exposed_communication;
}

/// The critical path, from its last step back to its first.
std::vector<StepId> critical_steps(const Clocks& clocks, int slowest_rank) {
  std::vector<StepId> steps;
  for (StepId step = clocks.ranks()[slowest_rank].last_step; step != 0;
       step = clocks.history()[step].cause)
    steps.push_back(step);
  return steps;
}

/// Sums the critical path's time by call site. A step is charged from the end of its cause.
std::vector<PathPart> summary_of(const Replayed& run, const std::vector<StepId>& steps) {
  std::vector<PathPart> parts;
  parts.reserve(run.trace.call_sites.size());
  for (const trace::CallSite& call : run.trace.call_sites)
    parts.push_back({call.function, call.place()});
  for (const auto& [call_site, method] : run.traffic.methods) parts[call_site].method = method;
  for (const StepId id : steps) {
    run.clocks.history().for_each_charge(id, [&](const Charge& charge) {
      parts[charge.call_site].steps += charge.steps;
      parts[charge.call_site].time += charge.time;
    });
  }
  std::erase_if(parts, [](const PathPart& part) { return part.steps == 0; });
  std::ranges::stable_sort(parts, std::greater(), &PathPart::time);
  return parts;
}

/// The steps of the first ranks and of the slowest rank, and the critical path's steps on any rank.
/// A script's programs are long, so if it was folded, one rank is shown for each.
std::vector<TraceEvent> timeline_of(const Replayed& run, const std::vector<StepId>& critical,
                                    int first_ranks, int slowest_clock) {
  const Symmetry& symmetry = run.topology.symmetry();
  const bool shows_programs = run.trace.script && symmetry.clocks() < symmetry.world_size;
  std::vector<TraceEvent> timeline;
  auto next_critical = critical.rbegin();
  for (StepId id = 1; id < run.clocks.history().size(); ++id) {
    const EndedStep& step = run.clocks.history()[id];
    const auto [start, stream] = run.clocks.history().start_of(id);
    const int clock = run.clocks.streams()[stream].rank;
    const int rank = symmetry.rank_of(clock);
    const bool is_shown = shows_programs ? run.trace.program_of(rank).first_rank == rank &&
                                               run.trace.program_of_rank[rank] < first_ranks
                                         : rank < first_ranks;
    const bool is_critical = next_critical != critical.rend() && *next_critical == id;
    if (is_critical) ++next_critical;
    if (!is_critical && !is_shown && clock != slowest_clock) continue;
    const trace::CallSite& call = run.trace.call_sites[step.call_site];
    timeline.push_back({rank, static_cast<int>(stream - run.clocks.ranks()[clock].first_stream),
                        call.function, call.place(), start, step.end, is_critical});
  }
  std::ranges::stable_sort(timeline, {}, &TraceEvent::end);
  return timeline;
}

/// Among links [first, end), the one whose bytes need the most time, with that time as a fraction
/// of `time`.
LinkLoad busiest_link(const Replayed& run, Picoseconds time, std::size_t first, std::size_t end) {
  const auto links = std::span(run.flows.graph().links).subspan(first, end - first);
  const auto busy_seconds = [](const FlowGraph::Link& link) {
    return link.carried_bytes / link.bytes_per_second;
  };
  const double most_seconds = busy_seconds(*std::ranges::max_element(links, {}, busy_seconds));
  if (most_seconds == 0) return {};
  // Symmetric links differ only by rounding. Naming the first of them keeps the answer stable.
  const auto busiest = std::ranges::find_if(
      links, [&](const auto& link) { return busy_seconds(link) > most_seconds * (1 - 1e-6); });
  return {run.topology.name_of(first + (busiest - links.begin())), busiest->carried_bytes,
          most_seconds / in_seconds(time)};
}

void add_busiest_links(const Replayed& run, Prediction& prediction) {
  const std::size_t links = run.flows.graph().links.size();
  prediction.busiest_link = busiest_link(run, prediction.time, 0, links);
  const auto add = [&](const char* kind, std::size_t first, std::size_t end) {
    const LinkLoad load = busiest_link(run, prediction.time, first, end);
    if (load.bytes > 0) prediction.busiest_by_kind.emplace(kind, load);
  };
  add("NVLink", 0, run.topology.first_nic());
  add("NIC", run.topology.first_nic(), run.topology.first_uplink());
  add("uplinks", run.topology.first_uplink(), links);
}

/// The collectives and kernels of this run that the cluster's calibration did not measure.
std::vector<std::string> extrapolations_of(const Replayed& run) {
  const Cluster& cluster = run.topology.cluster();
  std::vector<std::string> extrapolations = run.traffic.usage.extrapolations(cluster);
  if (!internal::has_nvlink(cluster) && run.traffic.bytes.nvlink > 0) {
    extrapolations.emplace_back(
        "PCIe: switches' uplinks and the link between CPUs are not modelled");
  }
  if (uses_deepep(run.trace) &&
      internal::source_of(cluster, "deepep.sm_bandwidth") != Source::fitted)
    extrapolations.emplace_back("DeepEP's exchanges: not measured");
  std::ranges::move(unmeasured_kernels(run.trace.kernels, cluster),
                    std::back_inserter(extrapolations));
  return extrapolations;
}

/// The MoE's `deepep` dispatcher has a node size of its own, since its bits and its trace must not
/// depend on a cluster. It saves the most if its nodes are the cluster's NVLink domains.
std::optional<std::string> deepep_warning(const Replayed& run) {
  const Parameters& parameters = run.trace.parameters;
  if (run.trace.name != "moe" || !parameters.contains("dispatcher") ||
      parameters.text("dispatcher") != "deepep") {
    return std::nullopt;
  }
  const int world = run.trace.world_size();
  // A saved trace's parameters have not been through the algorithm's checks.
  const std::int64_t replicas = std::clamp<std::int64_t>(parameters.integer_or("dp", 1), 1, world);
  const auto group = static_cast<int>(world / replicas);
  int together = 1;
  while (together < world &&
         run.topology.location_of(together).domain == run.topology.location_of(0).domain) {
    ++together;
  }
  int fitting = std::gcd(group, together);
  // On racks, the placement would follow a larger node size.
  const Cluster& cluster = run.topology.cluster();
  for (int size = fitting + 1; size <= together; ++size) {
    const int nodes = scheduled_nodes_per_rack(cluster, world, std::array{size});
    if (group % size == 0 && nodes * ranks_per_node(cluster) % size == 0) fitting = size;
  }
  const int used = internal::deepep_node_size(group, parameters.integer_or("ranks_per_node", 0));
  if (used == fitting) return std::nullopt;
  return fmt::format(
      "deepep takes {} for a node, but NVLink joins {} on this cluster; set ranks_per_node={}",
      internal::counted(used, "rank"), internal::counted(together, "consecutive rank"), fitting);
}

std::vector<std::string> warnings_of(const Replayed& run, const trace::MemoryUse::Tensor& largest) {
  const Cluster& cluster = run.topology.cluster();
  std::vector<std::string> warnings;
  if (largest.elements > std::int64_t{1} << 31) {
    const trace::CallSite& call = run.trace.call_sites[largest.call_site];
    warnings.push_back(fmt::format(
        "offsets pass 2^31: in {} at {}, rank {} holds a tensor of {} elements, which overflows "
        "kernels with 32-bit indices",
        call.function, call.place(), largest.rank, largest.elements));
  }
  if (run.topology.spine_can_limit() && run.traffic.bytes.spine == 0 &&
      run.traffic.bytes.network > 0) {
    warnings.push_back(
        fmt::format("the uplinks limit nothing, as no message leaves its leaf of {} nodes; check "
                    "nodes_per_leaf",
                    cluster.nodes_per_leaf));
  }
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.rank >= run.trace.world_size()) {
      warnings.push_back(fmt::format(
          "the cluster names rank {} as a straggler, but this world has no such rank", part.rank));
    }
  }
  if (const auto warning = deepep_warning(run)) warnings.push_back(*warning);
  warnings.insert(warnings.end(), run.trace.warnings.begin(), run.trace.warnings.end());
  return warnings;
}

}  // namespace

Prediction explain(const Replayed& replayed, int trace_ranks) {
  const auto& [trace, topology, clocks, flows, traffic] = replayed;
  const trace::MemoryUse memory = trace::memory_use_of(trace);
  // Each simulated rank stands for this many.
  const int copies = trace.world_size() / topology.symmetry().clocks();
  Prediction prediction{.peak_memory_bytes = memory.peak_bytes,
                        .final_memory_bytes = memory.last_step_bytes,
                        .nvlink_traffic_bytes = traffic.bytes.nvlink * copies,
                        .network_traffic_bytes = traffic.bytes.network * copies,
                        .spine_traffic_bytes = traffic.bytes.spine * copies,
                        .solver = flows.summary(),
                        .extrapolations = extrapolations_of(replayed),
                        .warnings = warnings_of(replayed, memory.largest)};
  prediction.solver.programs = static_cast<int>(trace.programs.size());
  prediction.solver.clocks = topology.symmetry().clocks();
  add_slowest_rank(clocks, prediction);
  add_busiest_links(replayed, prediction);
  const std::vector<StepId> critical = critical_steps(clocks, prediction.slowest_rank);
  prediction.critical_path = summary_of(replayed, critical);
  if (trace_ranks > 0)
    prediction.trace = timeline_of(replayed, critical, trace_ranks, prediction.slowest_rank);
  // Until here it was a clock's number.
  prediction.slowest_rank = topology.symmetry().rank_of(prediction.slowest_rank);
  return prediction;
}

}  // namespace twinrank::simulate
