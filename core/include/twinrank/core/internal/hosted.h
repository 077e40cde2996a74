#pragma once

// Hosted ranks run a program in another language, such as a PyTorch script, on threads or processes
// that their owner schedules. They compute their own values, and pass only their communication to
// the engine, which matches, checks and runs it as it does for twinrank's own algorithms. They can
// also record a trace, from which their time is predicted. Nothing here blocks.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/core/rank.h"
#include "twinrank/core/trace.h"

namespace twinrank::trace {
class TraceRecorder;
}  // namespace twinrank::trace

namespace twinrank::internal {

class World;

/// The future result of a communication call, like PyTorch's `Work`.
struct Pending {
  std::vector<Tensor> tensors;
  /// The end of this call on the group's stream, by which the group's earlier calls have ended too.
  StreamEvent end;

  /// Valid only once the call has finished.
  std::vector<Array> values() const;
};

/// One rank's handle to the engine. Peers and roots are indices in the group, and results have the
/// same shapes as those of the Group class.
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

  bool has_finished(const StreamEvent& end) const;
  /// The rank's program is over, and it queues nothing more.
  void mark_returned() const;

  // These describe, for the trace, the work that the rank does itself. The run must be traced.

  void record_kernel(trace::Kernel kernel) const;
  /// The rank's later kernels wait for the call. An untimed wait delays nothing: use it where the
  /// simulation needs the values now, although a run on GPUs would have gone on without them.
  void record_wait(const StreamEvent& end, bool is_timed) const;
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

  RankQueue* queue_;
  Names* names_;
  trace::TraceRecorder* recorder_;
  const char* call_name_ = "";
  Site site_;
};

/// One run of hosted ranks. Only one thread may use it at a time.
class HostedWorld {
 public:
  /// The executor must ignore compute steps.
  HostedWorld(int size, Executor& executor, bool is_traced);
  ~HostedWorld();
  HostedWorld(const HostedWorld&) = delete;
  HostedWorld& operator=(const HostedWorld&) = delete;

  HostedRank& rank(int index) { return ranks_.at(index); }
  /// Runs all the communication that can run, now that `ranks` have queued more. Returns the ranks
  /// whose calls may have finished, in ascending order. Throws Fault for a mismatch.
  std::vector<int> advance(const std::vector<int>& ranks);
  /// For when no rank can queue more. Throws Fault for a deadlock.
  void require_done() const;

  /// The trace of a traced run. After a Fault it ends where each rank was blocked, and diagnosing
  /// it finds the same fault.
  Trace finish_trace(std::string name, std::vector<std::string> warnings);

 private:
  HostedRank::Names names_;
  std::unique_ptr<trace::TraceRecorder> recorder_;
  std::unique_ptr<World> world_;
  std::vector<HostedRank> ranks_;
};

}  // namespace twinrank::internal
