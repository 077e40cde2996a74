#include "cost/replay/explain.h"

#include <algorithm>

#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"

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

/// From the last to the first.
std::vector<StepId> critical_steps(const Clocks& clocks, int slowest_rank) {
  std::vector<StepId> steps;
  for (StepId step = clocks.ranks()[slowest_rank].last_step; step != 0;
       step = clocks.history()[step].cause)
    steps.push_back(step);
  return steps;
}

std::vector<PathPart> summary_of(const Replayed& run, const std::vector<StepId>& steps) {
  std::vector<PathPart> parts;
  parts.reserve(run.recording.labels.size());
  for (const Label& label : run.recording.labels)
    parts.push_back({label.operation, internal::to_text(label.site)});
  for (const auto& [label, method] : run.traffic.methods()) parts[label].method = method;
  for (const StepId id : steps) {
    const EndedStep& step = run.clocks.history()[id];
    ++parts[step.label].steps;
    parts[step.label].time += step.end - run.clocks.history()[step.cause].end;
  }
  std::erase_if(parts, [](const PathPart& part) { return part.steps == 0; });
  std::ranges::stable_sort(parts, std::greater(), &PathPart::time);
  return parts;
}

/// The first ranks, the slowest, and the critical path wherever it goes.
std::vector<TraceEvent> trace_of(const Replayed& run, const std::vector<StepId>& critical,
                                 int first_ranks, int slowest_rank) {
  std::vector<TraceEvent> trace;
  auto next_critical = critical.rbegin();
  for (StepId id = 1; id < run.clocks.history().size(); ++id) {
    const EndedStep& step = run.clocks.history()[id];
    const int rank = run.clocks.streams()[step.stream].rank;
    const bool is_critical = next_critical != critical.rend() && *next_critical == id;
    if (is_critical) ++next_critical;
    if (!is_critical && rank >= first_ranks && rank != slowest_rank) continue;
    const Label& label = run.recording.labels[step.label];
    trace.push_back({rank, static_cast<int>(step.stream - run.clocks.ranks()[rank].first_stream),
                     label.operation, internal::to_text(label.site), run.clocks.starts()[id],
                     step.end, is_critical});
  }
  return trace;
}

LinkLoad busiest_link(const Replayed& run, Picoseconds time, std::size_t first, std::size_t end) {
  const auto links = std::span(run.flows.graph().links).subspan(first, end - first);
  const auto busy_seconds = [](const FlowGraph::Link& link) {
    return link.carried_bytes / link.bytes_per_second;
  };
  const double most_seconds = busy_seconds(*std::ranges::max_element(links, {}, busy_seconds));
  if (most_seconds == 0) return {};
  // The first of those that only rounding separates.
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

std::vector<std::string> extrapolations_of(const Replayed& run) {
  const Cluster& cluster = run.topology.cluster();
  const auto& has = run.recording.has;
  std::vector<std::string> gaps = run.traffic.usage().beyond(cluster);
  const auto unless_fitted = [&](bool is_used, const char* key, const char* what) {
    if (is_used && internal::source_of(cluster, key) != Source::fitted)
      gaps.push_back(fmt::format("{}: not measured", what));
  };
  unless_fitted(has.gemm, "gemm.efficiency", "matrix products");
  unless_fitted(has.attention, "attention.efficiency", "attention");
  unless_fitted(has.attention_backward, "attention.backward_efficiency",
                "attention's backward pass");
  if (has.float32_products) {
    gaps.emplace_back(
        "float32 products: priced without tensor cores, at the efficiency of bfloat16");
  }
  if (has.unusual_attention)
    gaps.emplace_back("attention: the presets were measured with heads of 128 only");
  return gaps;
}

std::vector<std::string> warnings_of(const Replayed& run) {
  const Cluster& cluster = run.topology.cluster();
  std::vector<std::string> warnings;
  if (const auto& largest = run.recording.largest; largest.elements > std::int64_t{1} << 31) {
    const Label& label = run.recording.labels[largest.label];
    warnings.push_back(fmt::format(
        "offsets pass 2^31: by its {} at {}, rank {} has a tensor of {} elements, which overflows "
        "kernels with 32-bit indices",
        label.operation, internal::to_text(label.site), largest.rank, largest.elements));
  }
  if (run.topology.spine_can_limit() && run.traffic.bytes().spine == 0 &&
      run.traffic.bytes().network > 0) {
    warnings.push_back(
        fmt::format("the uplinks limit nothing, as no message leaves its leaf of {} nodes; check "
                    "nodes_per_leaf",
                    cluster.nodes_per_leaf));
  }
  for (const SlowPart& part : cluster.slow_parts) {
    if (part.rank >= run.recording.world_size())
      warnings.push_back(fmt::format("the slow part of rank {} is outside this world", part.rank));
  }
  return warnings;
}

}  // namespace

Prediction explain(const Replayed& replayed, int trace_ranks) {
  const auto& [recording, topology, clocks, flows, traffic] = replayed;
  const int copies = recording.world_size() / topology.period();
  Prediction prediction{.peak_memory_bytes = recording.peak_memory_bytes,
                        .final_memory_bytes = recording.final_memory_bytes,
                        .nvlink_traffic_bytes = traffic.bytes().nvlink * copies,
                        .network_traffic_bytes = traffic.bytes().network * copies,
                        .spine_traffic_bytes = traffic.bytes().spine * copies,
                        .solver = flows.summary(),
                        .extrapolations = extrapolations_of(replayed),
                        .warnings = warnings_of(replayed)};
  prediction.solver.programs = static_cast<int>(recording.programs.size());
  prediction.solver.clocks = topology.period();
  add_slowest_rank(clocks, prediction);
  add_busiest_links(replayed, prediction);
  const std::vector<StepId> critical = critical_steps(clocks, prediction.slowest_rank);
  prediction.critical_path = summary_of(replayed, critical);
  if (trace_ranks > 0)
    prediction.trace = trace_of(replayed, critical, trace_ranks, prediction.slowest_rank);
  return prediction;
}

}  // namespace twinrank::simulate
