#include "report/plan_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "planning/caveats.h"
#include "report/plan_sentences.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

using internal::counted;
using internal::divide_up;

std::string hardware_text(const Planned& planned, const Candidate& candidate) {
  const Cluster& cluster = planned.cluster_of(candidate);
  const std::int64_t nodes = divide_up(candidate.gpus, cluster.gpus_per_node);
  std::string text = fmt::format("{} x {} in {} of {}", internal::with_commas(candidate.gpus),
                                 cluster.gpu.name, counted(nodes, "node"), cluster.name);
  if (cluster.nodes_per_nvlink_domain == 1) return text;
  const std::int64_t racks =
      divide_up(nodes, Placement(cluster, to_layout(candidate.layout)).nodes_per_rack);
  return fmt::format("{}, in {} of {} GPUs", text, counted(racks, "rack"), domain_gpus_of(cluster));
}

// An error is predicted / measured - 1, so the measured figure is the prediction over 1 + error.
std::string with_range(const Planned& planned, double value, std::string (*text_of)(double)) {
  constexpr double kMostError = 0.9;
  const double error = std::min(kMostError, planned.step_error().p90_percent / 100);
  return fmt::format("{} (likely {} to {})", text_of(value), text_of(value / (1 + error)),
                     text_of(value / (1 - error)));
}

std::string failures_text(const Planned& planned, const WholeRun& run) {
  const Interruptions interruptions(planned.settings(), planned.best().gpus);
  return fmt::format(
      "about {}, or one every {}. A checkpoint every {} is best. Checkpoints then take {:.1f}% of "
      "the time, and lost work and restarts {:.1f}%",
      rounded_text(run.failures), long_seconds_text(interruptions.job_mtbf_seconds),
      long_seconds_text(interruptions.checkpoint_interval_seconds),
      100 * run.checkpoint_seconds / run.seconds, 100 * run.lost_seconds / run.seconds);
}

/// How the best candidate of another cluster compares with the answer.
std::string rival_text(const Planned& planned, const Candidate& rival) {
  if (!rival.fits_in_memory) return "nothing fits in memory";
  const Candidate& best = planned.best();
  const std::optional<WholeRun> run = planned.run_of(rival);
  const std::string start =
      fmt::format("{} GPUs take {}", internal::with_commas(rival.gpus),
                  run ? long_seconds_text(run->seconds) : seconds_text(rival.seconds) + " a step");
  if (!rival.meets_budget)
    return fmt::format("{} at best, which misses {}", start, limit_text(planned));
  const auto cost_of = [&](const Candidate& each) {
    return each.cost_per_step.value_or(0) * Interruptions(planned.settings(), each.gpus).slowdown;
  };
  if (!rival.cost_per_step) {
    if (rival.gpus == best.gpus)
      return fmt::format("{}, which is {:+.0f}%", start,
                         100 * ((rival.seconds / best.seconds) - 1));
    return fmt::format("{}: {:.0f}% more GPUs", start, 100 * ((1.0 * rival.gpus / best.gpus) - 1));
  }
  const double percent = 100 * ((cost_of(rival) / cost_of(best)) - 1);
  return fmt::format("{}, and cost {:.0f}% {}{}", start, std::abs(percent),
                     percent < 0 ? "less but rest on more extrapolation" : "more",
                     percent < planned.step_error().median_percent
                         ? ". That is within the error, so the two are a tie"
                         : "");
}

}  // namespace

std::vector<SummaryRow> purchase_rows(const Planned& planned) {
  const Candidate& best = planned.best();
  if (!planned.is_training() || !best.fits_in_memory) return {};
  std::vector<SummaryRow> rows = {{"GPUs", hardware_text(planned, best)}};
  if (const std::optional<WholeRun> run = planned.run_of(best)) {
    rows.push_back({"Time", with_range(planned, run->seconds, long_seconds_text)});
    rows.push_back({"GPU-hours", with_range(planned, run->gpu_hours, rounded_text)});
    if (run->cost) rows.push_back({"Total cost", with_range(planned, *run->cost, rounded_text)});
    rows.push_back({"Failures", planned.settings().mtbf_seconds
                                    ? failures_text(planned, *run)
                                    : "not counted, nor are checkpoints; --mtbf adds them"});
  } else {
    rows.push_back({"Step time", with_range(planned, best.seconds, seconds_text)});
    if (best.cost_per_step)
      rows.push_back({"Cost per step", with_range(planned, *best.cost_per_step, cost_text)});
  }
  rows.push_back({"Range", fmt::format("nine of ten published {} were predicted within {:.0f}%",
                                       runs_text(planned.kind), planned.step_error().p90_percent)});
  for (std::size_t offer = 0; offer < planned.options.offers.size(); ++offer) {
    const auto rival = std::ranges::find(planned.plan.candidates, offer, &Candidate::offer);
    if (offer == best.offer || rival == planned.plan.candidates.end()) continue;
    rows.push_back({"Instead", fmt::format("on {}, {}", planned.cluster_of(*rival).name,
                                           rival_text(planned, *rival))});
  }
  return rows;
}

std::vector<SummaryRow> throughput_rows(const Planned& planned) {
  const Candidate& best = planned.best();
  if (!planned.is_training() || !best.fits_in_memory) return {};
  const double per_gpu = planned.tokens_per_second_per_gpu(best);
  return {{"Throughput", fmt::format("{} tokens/s, or {} per GPU, at {} a step",
                                     rounded_text(per_gpu * best.gpus), rounded_text(per_gpu),
                                     seconds_text(best.seconds))},
          {"MFU", fmt::format("{:.1f}% of the {} peak: {:.0f} model TFLOP/s per GPU",
                              100 * planned.mfu(best), name_of(planned.settings().precision),
                              best.flops_per_second.value_or(0) / 1e12)}};
}

std::vector<SummaryRow> layout_rows(const Candidate& candidate) {
  std::vector<SummaryRow> rows;
  for (const Option& option : layout_options()) {
    if (is_worth_showing(candidate.layout, option))
      rows.push_back(
          {layout_text({{option.name, candidate.layout.values().at(option.name)}}), option.help});
  }
  return rows;
}

}  // namespace twinrank::simulate::report
