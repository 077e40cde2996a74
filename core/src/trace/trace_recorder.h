#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "trace/interner.h"
#include "trace/loop_recorder.h"
#include "twinrank/core/internal/trace/program_builder.h"

namespace twinrank::trace {

/// Builds a trace from the steps (kernels and communication calls) that descriptions queue. The
/// steps of one rank form a program.
class TraceRecorder {
 public:
  TraceRecorder();

  const std::shared_ptr<internal::TraceData>& trace() const { return trace_; }

  /// Starts a program, and returns its index.
  int add_program(int first_rank);
  /// Use this to record a program's allocations and frees.
  ProgramBuilder builder(int program) { return ProgramBuilder(trace_->programs[program]); }

  void add_step(int program, const internal::Step& step);
  /// Runs a description's loop, whose rounds call `add_step`, and stores equal rounds only once.
  void run_rounds(int program, int rounds, const std::function<void(int)>& round) {
    loops_[program].run_rounds(trace_->programs[program], rounds, round);
  }

  /// Roughly how much memory the steps from `add_step` need.
  std::int64_t recorded_bytes() const { return recorded_bytes_; }

 private:
  using Origin = ProgramBuilder::Origin;

  // Each returns an index into its table, after adding the entry if it is new.
  Index call_site_of(const char* function, Site site);
  Index group_of(int program, const internal::Step& step);

  void add(int program, const internal::Step& step, const Origin& origin,
           const op::Compute& operation);
  void add(int program, const internal::Step& step, const Origin& origin,
           const op::Collective& operation);
  void add(int program, const internal::Step& step, const Origin& origin,
           const op::Exchange& operation);

  std::shared_ptr<internal::TraceData> trace_;
  Interner<TensorType> types_;
  Interner<Kernel> kernels_;
  /// Keyed by function, file and line. The names are string literals or interned strings, so their
  /// addresses identify them.
  std::map<std::tuple<const char*, const char*, std::uint32_t>, Index> call_sites_;
  /// For each program, the engine's identity of each group, in the order of `Program::groups`.
  std::vector<std::vector<const internal::GroupIdentity*>> groups_;
  /// One for each program.
  std::vector<LoopRecorder> loops_;
  std::int64_t recorded_bytes_ = 0;
};

}  // namespace twinrank::trace
