// Runs one warp of the PTX interpreter, with divergence and reconvergence. A *path* is a set of the
// warp's lanes that share a program counter.

#include "interpreter/warp_runner.h"

#include <algorithm>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {

Mask WarpRunner::live_lanes() const {
  Mask lanes = 0;
  for (const Path& path : paths_) lanes |= path.lanes;
  return lanes;
}

const Instruction* WarpRunner::run_to_barrier() {
  while (!paths_.empty()) {
    const auto path =
        std::ranges::find_if(paths_, [&](const Path& each) { return can_move(each); });
    if (path == paths_.end()) {
      if (waits_for_phase()) return nullptr;
      // No path can move. That is legal only if all live lanes are at one unconditional
      // __syncthreads.
      current_ = &program_->instructions[paths_.front().next];
      if (paths_.size() == 1 && current_->guard == kZero) return current_;
      throw Violation("the lanes of a warp wait for each other at different instructions");
    }
    const std::int64_t first = path->next;
    advance(path - paths_.begin());
    instructions_run_ += current_ - &program_->instructions[first] + 1;
    join_paths();
  }
  return nullptr;
}

bool WarpRunner::waits_for_phase() const {
  return std::ranges::any_of(paths_, [&](const Path& path) {
    return program_->instructions[path.next].flow == Flow::phase_wait;
  });
}

// The subset of `lanes` that passes the instruction's guard predicate.
Mask WarpRunner::enabled(const Instruction& instruction, Mask lanes) const {
  if (instruction.guard == kZero) return lanes;
  const Mask holds = lanes_where(warp_.registers[instruction.guard]);
  return lanes & (instruction.guard_is_negated ? ~holds : holds);
}

// A path cannot move while it is at a block barrier, at an mbarrier whose phase goes on, or at a
// warp-level instruction that needs lanes from another path.
bool WarpRunner::can_move(const Path& path) const {
  const Instruction& instruction = program_->instructions[path.next];
  if (instruction.flow == Flow::phase_wait)
    return phases_have_ended(warp_, instruction, enabled(instruction, path.lanes));
  if (instruction.flow == Flow::whole_warp) return path.lanes == live_lanes();
  if (instruction.flow != Flow::warp_wide) return instruction.flow != Flow::barrier;
  // The last operand of shfl, vote and __syncwarp is the mask of the lanes that take part.
  const Lanes& members = warp_.operand(instruction, instruction.operand_count - 1);
  Mask awaited = 0;
  for_each_lane(enabled(instruction, path.lanes),
                [&](int lane) { awaited |= static_cast<Mask>(members[lane]); });
  return (awaited & live_lanes() & ~path.lanes) == 0;
}

// Runs straight-line code, up to a branch, or to a point where the path may have to wait or may
// reconverge with another path.
void WarpRunner::advance(std::size_t path_index) {
  Path& path = paths_[path_index];
  const bool is_alone = paths_.size() == 1;
  for (current_ = &program_->instructions[path.next];; ++current_) {
    const Mask active = enabled(*current_, path.lanes);
    ++path.next;
    if (current_->flow == Flow::exit || current_->flow == Flow::branch) {
      // The lanes that exit or take the branch leave this path, and the others fall through.
      path.lanes &= ~active;
      if (current_->flow == Flow::branch) paths_.push_back({current_->offset, active});
      return;
    }
    if (active != 0) {
      if (program_->is_asynchronous) note_register_uses(warp_, *current_);
      current_->run(warp_, *current_, active);
    }
    const Instruction& following = current_[1];
    if (following.flow == Flow::barrier || following.flow == Flow::phase_wait ||
        (!is_alone && (following.flow == Flow::warp_wide || following.flow == Flow::whole_warp ||
                       following.is_branch_target))) {
      return;
    }
  }
}

// Drops the paths that have no lanes left, and merges the paths that have the same program counter.
void WarpRunner::join_paths() {
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
  if (paths_.size() < 2) return;
  std::ranges::sort(paths_, {}, &Path::next);
  for (std::size_t i = paths_.size() - 1; i > 0; --i) {
    if (paths_[i].next == paths_[i - 1].next)
      paths_[i - 1].lanes |= std::exchange(paths_[i].lanes, 0);
  }
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
}

}  // namespace twinrank::emulator
