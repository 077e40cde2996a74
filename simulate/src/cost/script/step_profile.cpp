#include "cost/script/step_profile.h"

#include <algorithm>
#include <map>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

/// A program's last training step.
struct LastStep {
  /// The positions of the two marks, and when they were reached.
  std::size_t first = 0, last = 0;
  StepSpan span;
  int number = 0;
};

std::optional<LastStep> last_step_of(const trace::Program& program,
                                     std::span<const StepSpan> spans) {
  LastStep step;
  for (std::size_t position = 0; position < program.steps.size(); ++position) {
    if (program.steps[position].kind != trace::Step::Kind::optimizer_step) continue;
    step = {step.last, position, {step.span.end, spans[position].end}, step.number + 1};
  }
  return step.number >= 2 ? std::optional(step) : std::nullopt;
}

/// Divides one rank's step among compute, each line's communication, and waiting for the host.
class StepDivider {
 public:
  StepDivider(const trace::Program& program, std::span<const StepSpan> spans, StepSpan window)
      : program_(&program), spans_(spans) {
    for (std::size_t position = 0; position < spans.size(); ++position) {
      const Picoseconds start = std::max(spans[position].start, window.start);
      const Picoseconds end = std::min(spans[position].end, window.end);
      if (start >= end) continue;
      changes_.push_back({start, position, /*starts=*/true});
      changes_.push_back({end, position, /*starts=*/false});
    }
    std::ranges::stable_sort(changes_, {}, &Change::time);
    Picoseconds now = window.start;
    for (const Change& change : changes_) {
      charge(change.time - std::exchange(now, change.time));
      apply(change);
    }
    charge(window.end - now);
  }

  StepProfile profile() && {
    profile_.rank = program_->first_rank;
    for (const auto& [key, exposed] : exposed_) {
      if (exposed.time.count() > 0) profile_.exposed.push_back(exposed);
    }
    std::ranges::stable_sort(profile_.exposed, std::greater(), &StepProfile::Exposed::time);
    return std::move(profile_);
  }

 private:
  struct Change {
    Picoseconds time;
    std::size_t position;
    bool starts;
  };

  void apply(const Change& change) {
    const trace::Step& step = program_->steps[change.position];
    if (!step.communicates()) {
      running_kernels_ += change.starts ? 1 : -1;
      return;
    }
    const std::pair key(spans_[change.position].end, change.position);
    if (!change.starts) {
      in_flight_.erase(key);
      return;
    }
    const trace::Index group = program_->group_of(step);
    StepProfile::Exposed& line =
        exposed_.try_emplace({group, step.call_site}, StepProfile::Exposed{group, step.call_site})
            .first->second;
    ++line.calls;
    in_flight_.emplace(key, &line);
  }

  // An idle GPU waits for the call that ends first, and not for a receive that was posted early.
  void charge(Picoseconds elapsed) {
    if (running_kernels_ > 0) {
      profile_.compute_time += elapsed;
    } else if (in_flight_.empty()) {
      profile_.host_time += elapsed;
    } else {
      profile_.exposed_communication_time += elapsed;
      in_flight_.begin()->second->time += elapsed;
    }
  }

  const trace::Program* program_;
  std::span<const StepSpan> spans_;
  std::vector<Change> changes_;
  int running_kernels_ = 0;
  /// By the call's end and its position.
  std::map<std::pair<Picoseconds, std::size_t>, StepProfile::Exposed*> in_flight_;
  /// By group and call site.
  std::map<std::pair<trace::Index, trace::Index>, StepProfile::Exposed> exposed_;
  StepProfile profile_;
};

double model_flops_of(const trace::Program& program, const LastStep& last,
                      std::span<const double> kernel_flops) {
  double flops = 0;
  for (const trace::Step& step :
       std::span(program.steps).subspan(last.first, last.last - last.first)) {
    if (step.kind == trace::Step::Kind::kernel && !step.is_recomputed)
      flops += kernel_flops[step.detail];
  }
  return flops;
}

}  // namespace

std::optional<StepProfile> profile_step(const internal::TraceData& trace, const StepSpans& spans) {
  std::vector<double> kernel_flops;
  kernel_flops.reserve(trace.kernels.size());
  for (const trace::Kernel& kernel : trace.kernels) kernel_flops.push_back(flops_in(kernel));
  std::optional<StepProfile> busiest;
  // A step is over once every rank has ended it.
  StepSpan whole;
  std::vector<double> program_flops(trace.programs.size());
  for (std::size_t i = 0; i < trace.programs.size(); ++i) {
    const std::optional<LastStep> last = last_step_of(trace.programs[i], spans[i]);
    if (!last) continue;
    whole = {std::max(whole.start, last->span.start), std::max(whole.end, last->span.end)};
    program_flops[i] = model_flops_of(trace.programs[i], *last, kernel_flops);
    StepProfile profile = StepDivider(trace.programs[i], spans[i], last->span).profile();
    profile.number = last->number;
    if (!busiest || profile.compute_time > busiest->compute_time) busiest = std::move(profile);
  }
  if (!busiest) return std::nullopt;
  busiest->time = whole.end - whole.start;
  for (const int program : trace.program_of_rank) busiest->model_flops += program_flops[program];
  return busiest;
}

}  // namespace twinrank::simulate
