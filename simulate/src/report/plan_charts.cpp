#include "report/plan_charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "report/plan_words.h"

namespace twinrank::simulate::report {
namespace {

using Measure = std::function<double(const Candidate&)>;

constexpr double kGibibyte = 1 << 30;

/// A run that does nothing takes no time, which a logarithm cannot show.
double seconds_of(const Candidate& candidate) { return std::max(candidate.seconds, 1e-7); }

class PlanCharts {
 public:
  explicit PlanCharts(const Planned& planned) : planned_(planned), unit_(planned.best().seconds) {}

  std::vector<Chart> pareto() const {
    const auto price = [&](const Candidate& each) {
      return planned_.options.offers[each.offer].price_per_gpu_hour;
    };
    const Measure cost = [&](const Candidate& each) {
      return each.gpus * seconds_of(each) *
             (price(each) ? price(each).value_or(0) / 3600 : unit_.per_second);
    };
    const std::string cost_title = price(planned_.best())
                                       ? "Cost of a step (the price's currency)"
                                       : fmt::format("Cost of a step (GPU-{})", unit_.name);
    return {{"GPUs against time", gpus_axis(), time_axis(), front_of(gpus(), time()), budget()},
            {"Cost against time", {cost_title}, time_axis(), front_of(cost, time()), budget()}};
  }

  std::vector<Chart> scaling() const {
    const Measure compute = [](const Candidate& each) {
      return each.flops_per_second ? each.flops_per_second.value_or(0) / 1e12
                                   : 100 * each.time_parts.front().amount / seconds_of(each);
    };
    const Measure memory = [](const Candidate& each) { return each.peak_memory_bytes / kGibibyte; };
    const Chart::Limit room{"room on " + planned_.cluster_of(planned_.best()).name,
                            planned_.room_bytes(planned_.best()) / kGibibyte};
    return {{"Time", gpus_axis(), time_axis(), curves_of(time()), budget()},
            {"Efficiency",
             gpus_axis(),
             {planned_.best().flops_per_second ? "Useful work (TFLOP/s a GPU)"
                                               : "Computing (% of a step)",
              false},
             curves_of(compute)},
            {"Memory", gpus_axis(), {"Memory of a GPU (GiB)", false}, curves_of(memory), room}};
  }

 private:
  static Measure gpus() {
    return [](const Candidate& each) { return each.gpus; };
  }
  Measure time() const {
    return [this](const Candidate& each) { return seconds_of(each) * unit_.per_second; };
  }
  static ChartAxis gpus_axis() { return {"GPUs (count)", true, true}; }
  ChartAxis time_axis() const { return {fmt::format("Time of a step ({})", unit_.name)}; }

  std::optional<Chart::Limit> budget() const {
    const std::optional<double>& seconds = planned_.options.budget_seconds;
    return seconds ? std::optional(Chart::Limit{"budget", *seconds * unit_.per_second})
                   : std::nullopt;
  }

  ChartPoint point_of(const Candidate& each, const Measure& x, const Measure& y) const {
    return {x(each), y(each),
            fmt::format("{} GPUs of {}, {} {}", each.gpus, planned_.cluster_of(each).name,
                        seconds_text(each.seconds), brief_layout(each)),
            !each.fits_in_memory, &each == &planned_.best()};
  }

  /// Those that fit and that none beats on both axes, and the others.
  std::vector<ChartSeries> front_of(const Measure& x, const Measure& y) const {
    std::vector<ChartPoint> points;
    for (const Candidate& each : planned_.plan.candidates) {
      if (each.problem == planned_.best().problem) points.push_back(point_of(each, x, y));
    }
    std::ranges::sort(points, {},
                      [](const ChartPoint& point) { return std::pair(point.x, point.y); });
    ChartSeries front{"the Pareto front"};
    ChartSeries rest{"others", {}, false};
    for (const ChartPoint& point : points) {
      const bool is_better = front.points.empty() || point.y < front.points.back().y;
      (is_better && !point.is_hollow ? front : rest).points.push_back(point);
    }
    return {front, rest};
  }

  /// A model divides badly over some counts. The Pareto charts show those, and a curve skips them.
  bool is_awkward(const Candidate& each, const Candidate& smaller) const {
    return each.flops_per_second && &each != &planned_.best() && each.seconds > smaller.seconds &&
           !std::has_single_bit(static_cast<unsigned>(each.gpus));
  }

  std::vector<ChartSeries> curves_of(const Measure& y) const {
    std::map<std::pair<std::size_t, std::size_t>, std::map<int, const Candidate*>> bests;
    for (const Candidate& each : planned_.plan.candidates)
      bests[{each.problem, each.offer}].try_emplace(each.gpus, &each);
    std::vector<ChartSeries> curves;
    for (const auto& [key, by_gpus] : bests) {
      ChartSeries& curve =
          curves.emplace_back(ChartSeries{planned_.options.offers[key.second].cluster.name});
      if (planned_.plan.answers.size() > 1) curve.name += ", " + problem_text(planned_, key.first);
      const Candidate* last = nullptr;
      for (const auto& [count, best] : by_gpus) {
        if (last != nullptr && is_awkward(*best, *last)) continue;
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
