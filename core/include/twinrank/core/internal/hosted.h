#pragma once

// Hosted ranks are threads that run a program in another language, such as a PyTorch script. They
// compute their own values, and pass only their communication to the engine, which matches, checks
// and runs it as it does for twinrank's own algorithms. They can also record a trace, from which
// their time is predicted.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "twinrank/core/error.h"
#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/rank.h"
#include "twinrank/core/trace.h"

namespace twinrank::trace {
class TraceRecorder;
}  // namespace twinrank::trace

namespace twinrank::internal {

class ThreadScheduler;
class World;

/// Thrown inside a rank to end it, after another rank has failed or `stop` was called.
class Stopped : public Error {
 public:
  Stopped() : Error("the run was stopped") {}
};

/// The future result of a communication call, like PyTorch's `Work`.
struct Pending {
  std::vector<Tensor> tensors;
  /// The end of this call on the group's stream, by which the group's earlier calls have ended too.
  StreamEvent end;

  /// Valid only after the rank has waited for this call, or for a later one on the same group.
  std::vector<Array> values() const;
};

/// One rank's handle to the engine. Only that rank's thread may use it, and only `wait` and `peek`
/// yield to other ranks. Peers and roots are indices in the group, and results have the same shapes
/// as those of the Group class.
class HostedRank {
 public:
  /// Owns the function and file names that steps point to.
  using Names = std::set<std::string, std::less<>>;

  /// `recorder` is null if the run is not traced.
  HostedRank(RankQueue& queue, Names& names, trace::TraceRecorder* recorder)
      : queue_(&queue), names_(&names), recorder_(recorder) {}

  /// Sets the function name and source line that the following calls are reported under.
  void locate(std::string_view call, std::string_view file, std::uint32_t line);

  Group group(std::string name, const std::vector<int>& members) const;

  /// Unlike Group's reductions, these two accept every dtype. With a root, `all_reduce` is a
  /// reduce.
  Pending all_reduce(const Group& group, const Array& x, Reduction reduction,
                     std::optional<int> root) const;
  Pending reduce_scatter(const Group& group, const Array& x, Reduction reduction) const;
  Pending all_gather(const Group& group, const Array& x) const;
  Pending broadcast(const Group& group, const Array& x, int root) const;
  Pending all_to_all(const Group& group, const Array& x, std::vector<std::int64_t> send_rows,
                     std::vector<std::int64_t> receive_rows) const;
  Pending exchange(const Group& group, const std::vector<std::pair<int, Array>>& sends,
                   const std::vector<Receive>& receives) const;

  /// Blocks until the call has finished. In the trace, the rank's later kernels wait for it too.
  void wait(const Pending& pending) const;
  /// Blocks like `wait`, but delays nothing in the trace. Use it where the simulation needs the
  /// values now, although a run on GPUs would have gone on without waiting.
  void peek(const Pending& pending) const;

  // These describe, for the trace, the work that the rank does itself. The run must be traced.

  void record_kernel(trace::Kernel kernel) const;
  /// The memory is held from the next recorded step on. Returns the number that `record_free`
  /// takes.
  trace::Index record_allocation(DType dtype, std::int64_t elements) const;
  /// A step for a call that allocates and launches no kernel.
  void record_allocation_step(std::string_view call, std::string_view file, std::uint32_t line);
  void record_free(trace::Index allocation) const;

 private:
  const char* interned(std::string_view name);
  trace::TraceRecorder& recorder() const;
  Tensor adopt(const Array& x) const;
  void block_on(const Pending& pending, trace::Step::Kind kind) const;

  RankQueue* queue_;
  Names* names_;
  trace::TraceRecorder* recorder_;
  const char* call_name_ = "";
  Site site_;
};

/// One run of hosted ranks, which lets their threads run one at a time.
class HostedWorld {
 public:
  /// The executor must ignore compute steps. The seed decides the order in which ranks run.
  HostedWorld(int size, Executor& executor, std::uint64_t seed, bool is_traced);
  ~HostedWorld();
  HostedWorld(const HostedWorld&) = delete;
  HostedWorld& operator=(const HostedWorld&) = delete;

  /// Call it on each rank's own thread. It runs `body` whenever that rank is scheduled. If `body`
  /// throws, the whole run stops.
  void host(int rank, const std::function<void(HostedRank&)>& body);
  /// Call it on a further thread. It schedules the ranks, and returns once every call of `host` has
  /// ended. Throws Fault for a deadlock or a mismatch.
  void run();
  /// Any thread may call it. Each rank is resumed once more, and its `wait` throws Stopped.
  void stop();
  /// Stops the run because this rank will never call `host`.
  void abandon(int rank);

  /// The trace of a traced run, after `run` has returned or thrown. After a Fault it ends where
  /// each rank was blocked, and diagnosing it finds the same fault.
  Trace finish_trace(std::string name, std::vector<std::string> warnings);

 private:
  HostedRank::Names names_;
  std::unique_ptr<trace::TraceRecorder> recorder_;
  std::unique_ptr<World> world_;
  std::unique_ptr<ThreadScheduler> scheduler_;
  std::vector<HostedRank> ranks_;
};

}  // namespace twinrank::internal
