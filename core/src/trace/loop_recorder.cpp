// Turns the equal rounds of a description's loop into one loop of its program.

#include "trace/loop_recorder.h"

#include <algorithm>
#include <optional>
#include <span>

#include "twinrank/core/internal/trace/program_builder.h"

namespace twinrank::trace {
namespace {

/// How long a program's lists were when a round started.
struct RoundStart {
  explicit RoundStart(const Program& program)
      : steps(program.steps.size()), allocations(program.allocations.size()) {}

  Index steps;
  Index allocations;
};

/// Whether the program's last round repeats the round before it, and has freed all that that round
/// allocated. Nothing that follows can then depend on a round before the last.
bool repeats_earlier_round(const Program& program, const RoundStart& earlier,
                           const RoundStart& last) {
  const auto is_same_step = [](const Step& a, const Step& b) {
    return a.kind == b.kind && a.detail == b.detail && a.call_site == b.call_site &&
           a.rounds == 1 && b.rounds == 1;
  };
  const auto is_replaced_by = [](const Allocation& a, const Allocation& b) {
    return a.end_step != kNone && a.size_bytes() == b.size_bytes();
  };
  const std::span steps = program.steps;
  const std::span allocations = program.allocations;
  return last.steps < steps.size() &&
         std::ranges::equal(steps.first(last.steps).subspan(earlier.steps),
                            steps.subspan(last.steps), is_same_step) &&
         std::ranges::equal(allocations.first(last.allocations).subspan(earlier.allocations),
                            allocations.subspan(last.allocations), is_replaced_by);
}

}  // namespace

void LoopRecorder::run_rounds(Program& program, int rounds, const std::function<void(int)>& round) {
  std::optional<RoundStart> earlier;
  for (int number = 0; number < rounds; ++number) {
    const RoundStart last(program);
    round(number);
    const int rounds_left = rounds - number - 1;
    if (earlier && rounds_left > 0 && repeats_earlier_round(program, *earlier, last)) {
      const std::vector<Stream> before = program.streams;
      ProgramBuilder(program).add_loop(last.steps, 1 + rounds_left);
      skips_.resize(before.size());
      for (std::size_t stream = 0; stream < before.size(); ++stream) {
        const std::int64_t skipped = program.streams[stream].step_count - before[stream].step_count;
        const std::int64_t known = skips_[stream].empty() ? 0 : skips_[stream].back().skipped_steps;
        // To the steps that follow, the round that has just run is the loop's last.
        const std::int64_t queued = before[stream].step_count - known - (skipped / rounds_left);
        skips_[stream].push_back({queued, known + skipped});
      }
      return;
    }
    earlier = last;
  }
}

internal::StreamEvent LoopRecorder::with_skipped_rounds(internal::StreamEvent event) const {
  if (event.stream >= std::ssize(skips_)) return event;
  const std::vector<Skip>& skips = skips_[event.stream];
  const auto later = std::ranges::lower_bound(skips, event.steps, {}, &Skip::queued_steps);
  if (later != skips.begin()) event.steps += std::prev(later)->skipped_steps;
  return event;
}

}  // namespace twinrank::trace
