#pragma once

// Hosted ranks run a program in another language, such as a PyTorch script, on threads or processes
// that their owner schedules. They compute their own values, and pass only their communication to
// the engine, which matches, checks and runs it as it does for twinrank's own algorithms. Nothing
// here blocks. trace/script_recorder.h records their trace.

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
#include "twinrank/core/rank.h"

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

  HostedRank(RankQueue& queue, Names& names) : queue_(&queue), names_(&names) {}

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

 private:
  const char* interned(std::string_view name);
  Tensor adopt(const Array& x) const;

  RankQueue* queue_;
  Names* names_;
  Site site_;
};

/// One run of hosted ranks. Only one thread may use it at a time.
class HostedWorld {
 public:
  HostedWorld(int size, Executor& executor);
  ~HostedWorld();
  HostedWorld(const HostedWorld&) = delete;
  HostedWorld& operator=(const HostedWorld&) = delete;

  HostedRank& rank(int index) { return ranks_.at(index); }
  /// Runs all the communication that can run, now that `ranks` have queued more. Returns the ranks
  /// whose calls may have finished, in ascending order. Throws Fault for a mismatch.
  std::vector<int> advance(const std::vector<int>& ranks);
  /// For when no rank can queue more. Throws Fault for a deadlock.
  void require_done() const;

 private:
  HostedRank::Names names_;
  std::unique_ptr<World> world_;
  std::vector<HostedRank> ranks_;
};

}  // namespace twinrank::internal
