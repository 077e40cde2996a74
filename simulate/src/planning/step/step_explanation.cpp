// Where a step's time goes, what it puts on the links, and what its prices rest on.

#include <fmt/format.h>

#include <ranges>

#include "cost/prices/kernel_evidence.h"
#include "planning/layers/blocks.h"
#include "planning/step/step_time.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {
namespace {

constexpr const char* kDataParallelism = "data parallelism";

const char* activity_of(const Action& action) {
  if (action.kind == Action::Kind::forward) return "forward";
  return action.kind == Action::Kind::weight_gradient ? "weight gradient" : "backward";
}

std::vector<std::string> extrapolations_of(const TrafficLog& log,
                                           std::span<const trace::Kernel> kernels,
                                           const Cluster& cluster) {
  std::vector<std::string> lines = log.usage.extrapolations(cluster);
  if (!internal::has_nvlink(cluster) && !log.links.empty())
    lines.emplace_back("PCIe: switches' uplinks and the link between CPUs are not modelled");
  if (log.has_deepep && internal::source_of(cluster, "deepep.sm_bandwidth") != Source::fitted)
    lines.emplace_back("DeepEP's exchanges: not measured");
  std::ranges::copy(unmeasured_kernels(kernels, cluster), std::back_inserter(lines));
  return lines;
}

}  // namespace

// The explanation is of the stage with the most to do.
void StepTime::explain(Candidate& candidate) const {
  const int stage =
      *std::ranges::max_element(std::views::iota(0, step_.layout.pp), {}, [&](int each) {
        double busy = 0;
        for (int nth = 0; nth < step_.layout.interleave; ++nth)
          busy += chunks_[step_.shape.chunk_of(each, nth)].steady();
        return busy;
      });
  candidate.seconds = seconds();
  candidate.time_parts = time_parts(stage, candidate.seconds);
  add_traffic_and_extrapolations(stage, candidate);
}

// What the stage's own work leaves of the step's time is the pipeline's: its bubble and its sends.
std::vector<Part> StepTime::time_parts(int stage, double seconds) const {
  const double micro_batches = step_.shape.micro_batches;
  PassCost all;
  double recomputed_seconds = 0;
  PassSeconds bare;
  double traffic_seconds = least_traffic_at_ends_seconds();
  step_.for_each_run_of_stage(stage, [&](UnitId id, int count, Modules recomputed) {
    const UnitCost& unit = step_.costs.units[id];
    for (const PassCost& pass : unit.passes) all.add(pass, count * micro_batches);
    all.add(unit.recomputation(recomputed), count * micro_batches);
    recomputed_seconds += count * micro_batches * unit.recomputation(recomputed).compute_seconds;
    bare.add(seconds_of(id, recomputed), count * micro_batches);
  });
  for (int nth = 0; nth < step_.layout.interleave; ++nth)
    traffic_seconds += micro_batches * chunks_[step_.shape.chunk_of(stage, nth)].steady();
  // Outside the steady state, nothing hides the experts' traffic.
  double hidden_seconds = bare.hidden_forward + bare.hidden_backward;
  for (const Action& action : step_.short_table().by_stage[stage]) {
    Action overlapped = action;
    overlapped.is_in_steady_state = true;
    hidden_seconds -= chunks_[action.chunk].of(action) - chunks_[action.chunk].of(overlapped);
  }
  const auto [tensor, context, expert] = all.exposed;
  const double host_seconds = bare.forward + bare.backward() - all.gpu_seconds();
  const double fixed_seconds = step_.framework().step_seconds;
  std::vector<Part> parts = {{"compute", all.compute_seconds - recomputed_seconds},
                             {"recomputation", recomputed_seconds},
                             {kLayerTrafficNames[0], tensor},
                             {kLayerTrafficNames[1], context},
                             {kLayerTrafficNames[2], expert - hidden_seconds},
                             {kDataParallelism, traffic_seconds - bare.steady()},
                             {"host", host_seconds + fixed_seconds},
                             {"optimizer", closing_seconds() - fixed_seconds},
                             {"pipeline", seconds}};
  for (Part& part : parts) {
    // Differences of long sums leave rounding errors where the true amount is 0.
    constexpr double kRoundingShare = 1e-12;
    if (part.amount < kRoundingShare * seconds) part.amount = 0;
    if (&part != &parts.back()) parts.back().amount -= part.amount;
  }
  return parts;
}

void StepTime::add_traffic_and_extrapolations(int stage, Candidate& candidate) const {
  PricedModel& model = step_.model;
  const UnitPricer pricer(model.cluster, model.network, step_.framework(), step_.layout);
  const double micro_batches = step_.shape.micro_batches;
  const auto [gathers, scatters, all_reduces] = traffic_counts();
  std::map<std::pair<UnitId, Modules>, int> counts;
  step_.for_each_run_of_stage(
      stage, [&](UnitId unit, int count, Modules again) { counts[{unit, again}] += count; });
  TrafficLog log;
  std::vector<trace::Kernel> kernels;
  for (const auto& [key, count] : counts) {
    const Recording unit =
        record_unit(model.work.shape_of(step_.layout), model.work.units.distinct[key.first]);
    for (const Operation& operation : unit.operations) {
      const bool again = operation.pass == Pass::forward && (operation.rerun_by & key.second) != 0;
      pricer.cost_of(operation, &log, count * micro_batches * operation.times * (again ? 2 : 1));
      if (operation.kernel) kernels.push_back(*operation.kernel);
    }
    const LogEntry entry{&log, kDataParallelism, static_cast<double>(count)};
    traffic_of(step_, unit,
               {entry.repeated(gathers), entry.repeated(scatters), entry.repeated(all_reduces)});
  }
  send_seconds({&log, "the pipeline", 2 * micro_batches * step_.layout.interleave});
  closing_seconds({&log, "the pipeline"});
  for (const auto& [name, link] : log.links)
    candidate.links.push_back({name, link.bytes, link.busy_seconds / candidate.seconds});
  candidate.extrapolations = extrapolations_of(log, kernels, model.cluster);
}

Timeline StepTime::timeline() const {
  constexpr int kMostRows = 16;
  const int stages = step_.layout.pp;
  const int shown = std::min(step_.shape.micro_batches, stages * std::max(2, 8 / stages));
  Timeline timeline;
  if (shown < step_.shape.micro_batches) {
    timeline.note = fmt::format(
        "This is a step of {} micro-batches. The real one has {}, and repeats the middle.", shown,
        step_.shape.micro_batches);
  }
  const int rows = std::min(stages, kMostRows);
  std::map<int, std::size_t> row_of_stage;
  for (int row = 0; row < rows; ++row) {
    const int stage = rows == 1 ? 0 : row * (stages - 1) / (rows - 1);
    row_of_stage[stage] = row;
    timeline.rows.push_back(fmt::format("stage {}", stage));
  }
  const auto add = [&](int stage, const char* activity, double start, double end) {
    if (row_of_stage.contains(stage))
      timeline.spans.push_back({row_of_stage.at(stage), activity, start, end});
  };
  const std::vector<double> finished =
      run(shown, [&](int stage, const Action& action, double start, double end) {
        add(stage, activity_of(action), start, end);
      });
  const double all_reduced = pipeline_seconds(shown);
  for (int stage = 0; stage < stages; ++stage) {
    add(stage, kDataParallelism, 0, ends_[stage].gather_seconds);
    add(stage, kDataParallelism, finished[stage], finished[stage] + ends_[stage].reduce_seconds);
    add(stage, "optimizer", all_reduced, all_reduced + closing_seconds());
  }
  return timeline;
}

}  // namespace twinrank::simulate
