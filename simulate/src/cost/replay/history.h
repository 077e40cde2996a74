#pragma once

// The steps that have ended, from which the critical path is found. A step is one kernel, wait or
// communication call. Its *cause* is the step, on any rank, whose end allowed it to proceed, and
// following the causes back from the last step gives the critical path.
//
// A large ring runs billions of steps, so the history is compacted from time to time. Steps that no
// later step can lead back to are dropped, and each chain of causes with no branch becomes a single
// entry, which keeps the chain's time by call site.

#include <span>
#include <vector>

#include "cost/large_vector.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

/// Numbers the streams of all ranks consecutively.
using StreamId = std::uint32_t;
/// An entry of the history, which comes after its cause. 0 stands for the start of time.
using StepId = std::uint32_t;

struct EndedStep {
  Picoseconds end{};
  StepId cause = 0;
  trace::Index call_site = 0;
};

/// What a timeline shows of a step, besides its end.
struct StepStart {
  Picoseconds time{};
  StreamId stream = 0;
};

/// One call site's share of a chain of steps. A step is charged from the end of its cause.
struct Charge {
  trace::Index call_site = 0;
  std::uint32_t steps = 0;
  Picoseconds time{};
};

class History {
 public:
  /// `steps` is how many will be added. A history that `keeps_timeline` is never compacted.
  History(std::size_t call_sites, std::int64_t steps, bool keeps_timeline);

  StepId add(const EndedStep& step, const StepStart& start) {
    if (keeps_timeline_) starts_.push_back(start);
    steps_.push_back(step);
    return steps_.size() - 1;
  }

  StepId size() const { return steps_.size(); }
  const EndedStep& operator[](StepId id) const { return steps_[id]; }
  /// Only for a history that keeps the timeline.
  const StepStart& start_of(StepId id) const { return starts_[id]; }

  /// Calls `visit(charge)` for the time between the end of the entry's cause and its own end.
  template <typename Visit>
  void for_each_charge(StepId id, const Visit& visit) const {
    if (id < end_of_charges_.size()) {
      for (std::size_t i = end_of_charges_[id - 1]; i < end_of_charges_[id]; ++i)
        visit(charges_[i]);
      return;
    }
    const EndedStep& step = steps_[id];
    visit(Charge{step.call_site, /*steps=*/1, step.end - steps_[step.cause].end});
  }

  bool needs_compacting() const { return steps_.size() >= next_compaction_; }
  /// `roots` must point to every StepId that is still in use. They are given their new values.
  void compact(std::span<StepId* const> roots);

 private:
  std::vector<std::uint8_t> count_uses(std::span<StepId* const> roots) const;

  std::size_t call_sites_;
  bool keeps_timeline_;
  std::size_t next_compaction_;
  LargeVector<EndedStep> steps_ = LargeVector<EndedStep>(1);
  std::vector<StepStart> starts_ = std::vector<StepStart>(1);
  /// The charges of the compacted entries, which come first, and where each entry's charges end.
  std::vector<Charge> charges_;
  std::vector<std::size_t> end_of_charges_ = {0};
};

}  // namespace twinrank::simulate
