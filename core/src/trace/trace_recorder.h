#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "trace/interner.h"
#include "twinrank/core/internal/trace/program_builder.h"

namespace twinrank::trace {

/// Turns the steps that ranks queue into a trace's programs, and fills its tables. Descriptions
/// are recorded one program after another, and PyTorch's ranks side by side.
class TraceRecorder {
 public:
  TraceRecorder();

  const std::shared_ptr<internal::TraceData>& trace() const { return trace_; }

  /// Starts a program, and returns its index.
  int add_program(int first_rank);
  /// For a program's allocations.
  ProgramBuilder builder(int program) { return ProgramBuilder(trace_->programs[program]); }

  void add_step(int program, const internal::Step& step);
  // For PyTorch's ranks, whose compute is not one of a description's operations.
  void add_kernel(int program, const char* function, Site site, Kernel kernel);
  void add_wait(int program, const char* function, Site site, const internal::StreamEvent& event,
                Step::Kind kind);
  void add_allocation_step(int program, const char* function, Site site);

  /// About how much memory the steps so far take, here and again in a replay.
  std::int64_t recorded_bytes() const { return recorded_bytes_; }

 private:
  using Origin = ProgramBuilder::Origin;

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
  /// The names are string literals or interned strings, so their addresses identify them.
  std::map<std::tuple<const char*, const char*, std::uint32_t>, Index> call_sites_;
  /// For each program, the engine's record of each of its groups.
  std::vector<std::vector<const internal::GroupIdentity*>> groups_;
  std::int64_t recorded_bytes_ = 0;
};

}  // namespace twinrank::trace
