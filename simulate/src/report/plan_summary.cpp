#include "report/plan_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cost/network/rack_placement.h"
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
double upper_end(const Planned& planned, double value) {
  constexpr double kMostError = 0.9;
  return value / (1 - std::min(kMostError, planned.step_error().p90_percent / 100));
}

std::string with_range(const Planned& planned, double value, std::string (*text_of)(double)) {
  return fmt::format("{} (likely {} to {})", text_of(value),
                     text_of(value / (1 + (planned.step_error().p90_percent / 100))),
                     text_of(upper_end(planned, value)));
}

std::string failures_text(const Planned& planned, const WholeRun& run) {
  const Interruptions interruptions(planned.settings(), planned.best().gpus);
  const double given = planned.settings().mtbf_seconds.value_or(0);
  return fmt::format("about {}: one every {} {}", rounded_text(std::round(run.failures)),
                     long_seconds_text(interruptions.job_mtbf_seconds),
                     given <= kLongestJobMtbfSeconds
                         ? "for the whole job, whatever its size"
                         : fmt::format("if each GPU lasts {}", long_seconds_text(given)));
}

std::string checkpoints_text(const Planned& planned, const WholeRun& run) {
  return fmt::format(
      "best every {}. They take {:.1f}% of the time, and lost work and restarts {:.1f}%",
      long_seconds_text(
          Interruptions(planned.settings(), planned.best().gpus).checkpoint_interval_seconds),
      100 * run.checkpoint_seconds / run.seconds, 100 * run.lost_seconds / run.seconds);
}

/// What the cost covers, and what it would be with the idle GPUs of its racks.
std::string price_basis_text(const Planned& planned, double cost) {
  const Candidate& best = planned.best();
  const Cluster& cluster = planned.cluster_of(best);
  std::string basis =
      fmt::format("{:g} per GPU-hour, in your currency, for GPU time alone",
                  planned.options.offers[best.offer].price_per_gpu_hour.value_or(0));
  const int idle =
      idle_gpus(cluster, best.gpus, Placement(cluster, to_layout(best.layout)).nodes_per_rack);
  if (idle == 0) return basis;
  return fmt::format("{}. Paying for the {} idle GPUs too makes the cost {}", basis, idle,
                     rounded_text(cost * (best.gpus + idle) / best.gpus));
}

void add_run_rows(const Planned& planned, const WholeRun& run, std::vector<SummaryRow>& rows) {
  const double deadline = planned.settings().deadline_seconds.value_or(kUnlimited);
  const bool is_at_risk = run.seconds <= deadline && upper_end(planned, run.seconds) > deadline;
  rows.push_back({"Time", with_range(planned, run.seconds, long_seconds_text) +
                              (is_at_risk ? ", so it may miss the deadline" : "")});
  rows.push_back({"GPU-hours", with_range(planned, run.gpu_hours, rounded_text)});
  if (run.cost) {
    rows.push_back({"Total cost", with_range(planned, *run.cost, rounded_text)});
    rows.push_back({"Price", price_basis_text(planned, *run.cost)});
  }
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
    if (rival.gpus == best.gpus) {
      return fmt::format("{}, which is {:.0f}% longer", start,
                         100 * ((rival.seconds / best.seconds) - 1));
    }
    return fmt::format("{}: {:.0f}% more GPUs", start, 100 * ((1.0 * rival.gpus / best.gpus) - 1));
  }
  const double percent = 100 * ((cost_of(rival) / cost_of(best)) - 1);
  return fmt::format("{}, and cost {:.0f}% {}{}", start, std::abs(percent),
                     percent < 0 ? "less, by a prediction that extrapolates further" : "more",
                     percent < planned.step_error().median_percent
                         ? ". That is within the error, so the two are a tie"
                         : "");
}

}  // namespace

std::vector<SummaryRow> purchase_rows(const Planned& planned) {
  const Candidate& best = planned.best();
  if (!planned.is_training() || !best.fits_in_memory) return {};
  std::vector<SummaryRow> rows = {{"GPUs", hardware_text(planned, best)}};
  const std::optional<WholeRun> run = planned.run_of(best);
  if (run) {
    add_run_rows(planned, *run, rows);
  } else {
    rows.push_back({"Step time", with_range(planned, best.seconds, seconds_text)});
    if (best.cost_per_step)
      rows.push_back({"Cost per step", with_range(planned, *best.cost_per_step, cost_text)});
  }
  rows.push_back(
      {"Range",
       fmt::format(
           "predicted, not measured. Nine of ten published {} were predicted within {:.0f}%",
           runs_text(planned.kind), planned.step_error().p90_percent)});
  for (std::size_t offer = 0; offer < planned.options.offers.size(); ++offer) {
    const auto rival = std::ranges::find(planned.plan.candidates, offer, &Candidate::offer);
    if (offer == best.offer || rival == planned.plan.candidates.end()) continue;
    rows.push_back({"Instead", fmt::format("on {}, {}", planned.cluster_of(*rival).name,
                                           rival_text(planned, *rival))});
  }
  if (run && planned.settings().mtbf_seconds) {
    rows.push_back({"Failures", failures_text(planned, *run)});
    rows.push_back({"Checkpoints", checkpoints_text(planned, *run)});
  } else if (run) {
    rows.push_back({"Failures", "not counted, nor are checkpoints; --mtbf adds them"});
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
    if (!is_worth_showing(candidate.layout, option)) continue;
    if (option.name == "stages") {
      const auto [fewest, most] = std::ranges::minmax(candidate.layout.integers(option.name));
      rows.push_back(
          {"uneven stages",
           fmt::format("a chunk has {} to {} layers, to balance the stages", fewest, most)});
    } else {
      rows.push_back(
          {layout_text({{option.name, candidate.layout.values().at(option.name)}}), option.help});
    }
  }
  return rows;
}

}  // namespace twinrank::simulate::report
