#pragma once

#include <cstdint>
#include <span>

#include "twinrank/core/internal/trace/program.h"

namespace twinrank::trace {

/// Appends to a program, which is one rank's list of steps (see program.h), and keeps the derived
/// fields up to date: the links between steps, `Wait::steps_per_round`, `Exchange::peer_count`, the
/// streams, and each group's symmetry and messages. Both the recorder and the reader of trace files
/// build programs with this class. It does not validate its arguments.
class ProgramBuilder {
 public:
  /// The call that a step comes from, and what the step waits for on other streams.
  struct Origin {
    Index call_site = 0;
    std::span<const Wait> waits;
    /// Communication ignores this, and runs on its group's stream.
    int stream = internal::kComputeStream;
  };

  explicit ProgramBuilder(Program& program) : program_(&program) {}

  /// `index` is the rank's index in the group. Returns the group's position in `Program::groups`.
  Index add_group(const internal::GroupIdentity& identity, int index, int stream);

  void add_kernel(const Origin& origin, Index kernel, bool is_recomputed = false);
  /// `kind` is `wait`, `synchronize`, `untimed_wait` or `optimizer_step`.
  void add_wait(const Origin& origin, Step::Kind kind);
  void add_collective(const Origin& origin, Collective collective);
  void add_exchange(const Origin& origin, Index group, Peers peers, std::span<const Message> sends,
                    std::span<const Message> receives);
  /// A step for a call that allocates and launches no kernel, such as `torch.empty`.
  void add_allocation_step(Index call_site);
  /// Makes the steps from `first_step` on a loop. A wait moves on with each round if it is for a
  /// step of the loop, or for a step within one round's length before the loop.
  void add_loop(Index first_step, std::uint32_t rounds);

  /// The memory is held from the next step on. Returns the number that `free` takes.
  Index allocate(DType dtype, std::int64_t elements);
  /// A script does this for each allocation, and again when it learns more.
  void set_use(Index allocation, const AllocationUse& use);
  /// The memory is free from the next step on, but is held for at least one step.
  void free(Index allocation);
  /// For when a script's work so far turns out to have been its host's. Its kernels become waits.
  void forget_kernels_and_memory();

 private:
  void append(const Origin& origin, Step::Kind kind, Index detail, int stream);
  void share_split_sizes(Collective& collective) const;
  /// Adds the messages of `times` runs of the step to its group's count. Returns the step's stream.
  int count_messages(const Step& step, std::int64_t times);
  Index find_or_add(Exchange exchange, std::span<const Message> sends,
                    std::span<const Message> receives);

  Program* program_;
};

}  // namespace twinrank::trace
