// The charts of a capacity plan. A candidate is one parallel layout on some number of GPUs of one
// offer, which is a cluster with an optional price. A sweep plans one algorithm for several
// problems, which are sets of sizes.

#include "report/plan_charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "report/plan_sentences.h"

namespace twinrank::simulate::report {
namespace {

/// Reads one coordinate of a point from a candidate.
using Metric = std::function<double(const Candidate&)>;

constexpr double kGibibyte = 1 << 30;

/// A run with no work takes 0 s, which a logarithmic axis cannot show, so times start at 0.1 us.
double seconds_of(const Candidate& candidate) { return std::max(candidate.seconds, 1e-7); }

/// Builds the charts of one plan, all in the unit of time that suits the chosen layout.
class PlanCharts {
 public:
  explicit PlanCharts(const Planned& planned) : planned_(planned), unit_(planned.best().seconds) {}

  // On one count of GPUs, layouts trade time only against memory.
  std::vector<Chart> pareto() const {
    if (has_one_gpu_count()) {
      return {{"Memory against time", memory_axis(), time_axis(), pareto_series(memory(), time()),
               budget()}};
    }
    const auto [cost_title, cost] = cost_metric();
    return {
        {"GPUs against time", gpus_axis(), time_axis(), pareto_series(gpus(), time()), budget()},
        {"Cost against time", {cost_title}, time_axis(), pareto_series(cost, time()), budget()}};
  }

  std::vector<Chart> scaling() const {
    if (has_one_gpu_count() && planned_.plan.answers.size() == 1) return {};
    // A sweep of one algorithm has no model FLOPs, so it shows the share of time spent computing.
    const Metric compute = [](const Candidate& each) {
      return each.flops_per_second ? each.flops_per_second.value_or(0) / 1e12
                                   : 100 * each.time_parts.front().amount / seconds_of(each);
    };
    const Chart::Limit usable{"usable on " + planned_.cluster_of(planned_.best()).name,
                              planned_.usable_memory_bytes(planned_.best()) / kGibibyte};
    return {
        {"Time", gpus_axis(), time_axis(), scaling_series(time()), budget()},
        {"Efficiency",
         gpus_axis(),
         {.title = planned_.is_training() ? "Model TFLOP/s per GPU" : "Compute (% of step time)",
          .is_logarithmic = false},
         scaling_series(compute)},
        {"Memory", gpus_axis(), memory_axis(), scaling_series(memory()), usable}};
  }

 private:
  static constexpr double kDaySeconds = 86'400;

  bool has_one_gpu_count() const {
    return std::ranges::all_of(planned_.plan.candidates, [&](const Candidate& each) {
      return each.gpus == planned_.best().gpus;
    });
  }
  bool shows_runs() const { return planned_.settings().total_tokens.has_value(); }

  /// With its axis title. Without prices, the cost is in GPU time.
  std::pair<std::string, Metric> cost_metric() const {
    const bool has_prices = planned_.best().cost_per_step.has_value();
    if (shows_runs()) {
      return {has_prices ? "Cost of the run (the price's currency)" : "Cost of the run (GPU-hours)",
              [this](const Candidate& each) {
                const WholeRun run = planned_.run_of(each).value_or(WholeRun{});
                return run.cost.value_or(run.gpu_hours);
              }};
    }
    return {has_prices ? "Cost of a step (the price's currency)"
                       : fmt::format("Cost of a step (GPU-{})", unit_.name),
            [this](const Candidate& each) {
              const auto price = planned_.options.offers[each.offer].price_per_gpu_hour;
              return each.gpus * seconds_of(each) * (price ? *price / 3600 : unit_.per_second);
            }};
  }

  static Metric memory() {
    return [](const Candidate& each) { return each.peak_memory_bytes / kGibibyte; };
  }
  static ChartAxis memory_axis() {
    return {.title = "Peak memory per GPU (GiB)", .is_logarithmic = false};
  }
  static Metric gpus() {
    return [](const Candidate& each) { return each.gpus; };
  }
  Metric time() const {
    return [this](const Candidate& each) {
      const std::optional<WholeRun> run = planned_.run_of(each);
      return run ? run->seconds / kDaySeconds : seconds_of(each) * unit_.per_second;
    };
  }
  static ChartAxis gpus_axis() { return {.title = "GPUs (count)", .counts_gpus = true}; }
  ChartAxis time_axis() const {
    return {shows_runs() ? "Run time (days)" : fmt::format("Step time ({})", unit_.name)};
  }

  std::optional<Chart::Limit> budget() const {
    if (const auto deadline = planned_.settings().deadline_seconds)
      return Chart::Limit{"deadline", *deadline / kDaySeconds};
    const std::optional<double>& seconds = planned_.options.budget_seconds;
    if (!seconds || shows_runs()) return std::nullopt;
    return Chart::Limit{"budget", *seconds * unit_.per_second};
  }

  ChartPoint point_of(const Candidate& each, const Metric& x, const Metric& y) const {
    return {x(each), y(each),
            fmt::format("{} GPUs of {}, {} {}", each.gpus, planned_.cluster_of(each).name,
                        seconds_text(each.seconds), brief_layout(each)),
            /*is_hollow=*/!each.fits_in_memory, /*is_ringed=*/&each == &planned_.best()};
  }

  /// The points of each cluster, and a line through those that fit in memory and that no other
  /// beats on both axes.
  std::vector<ChartSeries> pareto_series(const Metric& x, const Metric& y) const {
    std::vector<ChartSeries> series;
    series.reserve(planned_.options.offers.size());
    for (const Offer& offer : planned_.options.offers)
      series.push_back({.name = offer.cluster.name, .is_joined = false, .colour = series.size()});
    std::vector<ChartPoint> fitting;
    for (const Candidate& each : planned_.plan.candidates) {
      // A layout that does not fit can be so slow that it would squash the rest.
      if (each.problem != planned_.best().problem ||
          (!each.fits_in_memory && planned_.best().fits_in_memory))
        continue;
      const ChartPoint& point = series[each.offer].points.emplace_back(point_of(each, x, y));
      if (each.fits_in_memory) fitting.push_back(point);
    }
    // In order of x, a point is on the front if its y is below that of every earlier point there.
    std::ranges::sort(fitting, {},
                      [](const ChartPoint& point) { return std::pair(point.x, point.y); });
    ChartSeries& front = series.emplace_back(ChartSeries{"the Pareto front"});
    for (const ChartPoint& point : fitting) {
      if (front.points.empty() || point.y < front.points.back().y) front.points.push_back(point);
    }
    return series;
  }

  /// A model can shard so badly over a count that is not a power of two that fewer GPUs are faster.
  /// The scaling curves skip such a count, though the Pareto charts show it.
  bool is_poor_gpu_count(const Candidate& each, const Candidate& smaller) const {
    return planned_.is_training() && &each != &planned_.best() && each.seconds > smaller.seconds &&
           !std::has_single_bit(static_cast<unsigned>(each.gpus));
  }

  /// One curve for each problem and cluster. Candidates come best first, so the first at each GPU
  /// count is kept.
  std::vector<ChartSeries> scaling_series(const Metric& y) const {
    std::map<std::pair<std::size_t, std::size_t>, std::map<int, const Candidate*>> best_by_curve;
    for (const Candidate& each : planned_.plan.candidates)
      best_by_curve[{each.problem, each.offer}].try_emplace(each.gpus, &each);
    std::vector<ChartSeries> curves;
    for (const auto& [key, by_gpus] : best_by_curve) {
      ChartSeries& curve =
          curves.emplace_back(ChartSeries{planned_.options.offers[key.second].cluster.name});
      // The featured problem comes last, and its curves have their clusters' own colours.
      curve.colour =
          ((planned_.best().problem - key.first) * planned_.options.offers.size()) + key.second;
      if (planned_.plan.answers.size() > 1) curve.name += ", " + problem_text(planned_, key.first);
      const Candidate* last = nullptr;
      for (const auto& [count, best] : by_gpus) {
        if (last != nullptr && is_poor_gpu_count(*best, *last)) continue;
        curve.points.push_back(point_of(*best, gpus(), y));
        last = best;
      }
    }
    return curves;
  }

  const Planned& planned_;
  TimeUnit unit_;
};

}  // namespace

std::vector<Chart> pareto_charts(const Planned& planned) { return PlanCharts(planned).pareto(); }

std::vector<Chart> scaling_charts(const Planned& planned) { return PlanCharts(planned).scaling(); }

}  // namespace twinrank::simulate::report
