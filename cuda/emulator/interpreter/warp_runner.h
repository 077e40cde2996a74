#pragma once

#include "interpreter/program.h"

namespace twinrank::emulator {

/// Runs one warp of the PTX interpreter. Lanes that diverge form separate paths. The path with the
/// lowest program counter runs first, so that it catches up with the others and the paths
/// reconverge.
class WarpRunner {
 public:
  WarpRunner(const Program& program, Warp warp) : program_(&program), warp_(std::move(warp)) {}

  Warp& warp() { return warp_; }
  /// The lanes that have not exited.
  Mask live_lanes() const;

  /// Puts `lanes` at the kernel's first instruction.
  void start(Mask lanes) { paths_.assign(1, {.next = 0, .lanes = lanes}); }
  /// Returns the block barrier at which all live lanes wait, or null once every lane has exited or
  /// the warp `waits_for_phase`.
  const Instruction* run_to_barrier();
  /// Whether some lanes have stopped at an mbarrier.
  bool waits_for_phase() const;
  /// Steps past the barrier that `run_to_barrier` returned.
  void pass_barrier() { ++paths_.front().next; }

  /// The instruction that ran last, for error messages.
  const Instruction& current() const { return *current_; }
  /// Over all blocks. An instruction counts once for each path that runs it.
  std::uint64_t instructions_run() const { return instructions_run_; }

 private:
  /// Lanes that share a program counter, `next`.
  struct Path {
    std::int64_t next;
    Mask lanes;
  };

  Mask enabled(const Instruction& instruction, Mask lanes) const;
  bool can_move(const Path& path) const;
  void advance(std::size_t path_index);
  void join_paths();

  const Program* program_;
  Warp warp_;
  /// Sorted by `next`, which is different for each path.
  std::vector<Path> paths_;
  const Instruction* current_ = nullptr;
  std::uint64_t instructions_run_ = 0;
};

}  // namespace twinrank::emulator
