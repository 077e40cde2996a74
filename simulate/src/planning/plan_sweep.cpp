#include <algorithm>

#include "cost/picoseconds.h"
#include "planning/choice.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

void add_prediction(const Workload& workload, const Prediction& prediction, Candidate& candidate) {
  candidate.seconds = in_seconds(prediction.time);
  candidate.peak_memory_bytes = static_cast<double>(prediction.peak_memory_bytes);
  candidate.time_parts = {{"compute", in_seconds(prediction.compute_time)},
                          {"communication", in_seconds(prediction.exposed_communication_time)},
                          {"waiting for peers", in_seconds(prediction.idle_time)}};
  double input_bytes = 0;
  for (const auto& [name, type] : workload.input_types(prediction.slowest_rank)) {
    input_bytes += static_cast<double>(type.size_bytes());
  }
  candidate.memory_parts = {{"inputs", input_bytes},
                            {"results and buffers", candidate.peak_memory_bytes - input_bytes}};
  for (const auto& [kind, link] : prediction.busiest_by_kind) candidate.links.push_back(link);
  candidate.extrapolations = prediction.extrapolations;
  candidate.extrapolations.insert(candidate.extrapolations.end(), prediction.warnings.begin(),
                                  prediction.warnings.end());
}

Timeline timeline_of_ranks(const Prediction& prediction, int ranks) {
  constexpr std::size_t kMostSpans = 20'000;
  Timeline timeline;
  for (int rank = 0; rank < ranks; ++rank) {
    timeline.rows.push_back(fmt::format("rank {}", rank));
    timeline.rows.emplace_back("links");
  }
  for (const TraceEvent& event : prediction.trace) {
    if (event.rank >= ranks) continue;
    if (timeline.spans.size() == kMostSpans) {
      timeline.note = "Only the start is shown. `twinrank estimate --trace` has the rest.";
      break;
    }
    const bool computes = event.stream == 0;
    timeline.spans.push_back({(std::size_t{2} * event.rank) + (computes ? 0 : 1),
                              computes ? "compute" : "communication", in_seconds(event.start),
                              in_seconds(event.end)});
  }
  return timeline;
}

std::string sizes_text(const Parameters& problem) {
  std::string text;
  for (const auto& [name, value] : problem.values())
    text += fmt::format(", {} {}", name, to_string(value));
  return text;
}

}  // namespace

Plan plan_sweep(const Algorithm& algorithm, std::span<const int> world_sizes,
                std::span<const Parameters> problems, const PlanOptions& options) {
  check_options(options);
  if (world_sizes.empty() || problems.empty())
    internal::refuse("there is nothing to sweep; give a world size and a problem");
  const auto workload_of = [&](const Candidate& each) {
    return make_workload(algorithm, each.gpus, problems[each.problem]);
  };
  Plan plan{
      .assumptions = {
          "A step is one run of the algorithm, from its inputs on the GPUs to its outputs there. "
          "The host never holds a GPU up."}};
  for (const Parameters& problem : problems) {
    std::vector<std::string> refusals;
    for (const int ranks : world_sizes) {
      try {
        make_workload(algorithm, ranks, problem);
        for (std::size_t offer = 0; offer < options.offers.size(); ++offer)
          plan.candidates.push_back({offer, plan.answers.size(), ranks});
      } catch (const InputError& error) {
        refusals.push_back(fmt::format("{}{}: {}", internal::counted(ranks, "rank"),
                                       sizes_text(problem), error.what()));
      }
    }
    if (refusals.size() == world_sizes.size()) throw InputError(refusals.front());
    for (const std::string& refusal : refusals) plan.warnings.push_back("Skipped " + refusal + ".");
    plan.answers.push_back({problem});
  }
  plan.considered = plan.timed = std::ssize(plan.candidates);
  work_through(plan.candidates.size(), options, [&](std::size_t i) {
    Candidate& each = plan.candidates[i];
    const Workload workload = workload_of(each);
    add_prediction(workload, estimate(algorithm, workload, options.offers[each.offer].cluster),
                   each);
  });
  std::vector<WeighedCandidate> weighed;
  weighed.reserve(plan.candidates.size());
  for (const Candidate& each : plan.candidates) {
    weighed.push_back(
        {.candidate = each, .budget_seconds = options.budget_seconds.value_or(kUnlimited)});
  }
  choose(weighed, options,
         {[&](const Candidate& each, const Cluster& cluster) {
            return in_seconds(estimate(algorithm, workload_of(each), cluster).time);
          },
          [&](const Candidate& each) {
            const Prediction traced =
                estimate(algorithm, workload_of(each), options.offers[each.offer].cluster,
                         {.trace_ranks = 4});
            return timeline_of_ranks(traced, std::min(4, traced.solver.clocks));
          }},
         plan);
  for (const Offer& offer : options.offers) plan.accuracy.push_back(kernel_accuracy(offer.cluster));
  return plan;
}

}  // namespace twinrank::simulate
