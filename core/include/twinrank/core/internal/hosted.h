#pragma once

// Ranks that are threads of another language, such as Python. They compute for themselves, and push
// their communication here, where it is matched, carried out and checked as a description's is.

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
#include "twinrank/core/rank.h"

namespace twinrank::internal {

class ThreadScheduler;
class World;

/// Ends a rank whose run is over, because of another rank or of `stop`.
class Stopped : public Error {
 public:
  Stopped() : Error("the run was stopped") {}
};

/// What a call will deliver.
struct Pending {
  std::vector<Tensor> tensors;
  /// The end of this call and of the group's earlier ones.
  StreamEvent end;

  /// Only once the rank has waited for this call, or for a later one on the same group.
  std::vector<Array> values() const;
};

/// Only the rank's own thread may call it, and only `wait` and `peek` give way to other ranks.
/// Peers and roots are indices in the group. Results have the shapes that Group's have.
class HostedRank {
 public:
  using Names = std::set<std::string, std::less<>>;

  HostedRank(RankQueue& queue, Names& names) : queue_(&queue), names_(&names) {}

  /// Says what the user called, and where, for the calls that follow.
  void locate(std::string_view call, std::string_view file, std::uint32_t line);

  Group group(std::string name, const std::vector<int>& members) const;

  /// Unlike a description's, these two take every type.
  Pending all_reduce(const Group& group, const Array& x, Reduction reduction,
                     std::optional<int> root) const;
  Pending reduce_scatter(const Group& group, const Array& x, Reduction reduction) const;
  Pending all_gather(const Group& group, const Array& x) const;
  Pending broadcast(const Group& group, const Array& x, int root) const;
  Pending all_to_all(const Group& group, const Array& x, std::vector<std::int64_t> send_rows,
                     std::vector<std::int64_t> receive_rows) const;
  Pending exchange(const Group& group, const std::vector<std::pair<int, Array>>& sends,
                   const std::vector<Receive>& receives) const;

  /// Notes compute that the rank has done itself. Its operands have no values.
  void note(op::Compute operation) const;
  /// What the rank does next is timed after it.
  void wait(const Pending& pending) const;
  /// For values that are needed here sooner than a GPU would wait for them. It is not timed.
  void peek(const Pending& pending) const;

 private:
  const char* interned(std::string_view name);
  Tensor adopt(const Array& x) const;
  void block_on(const Pending& pending, const char* kind) const;

  RankQueue* queue_;
  Names* names_;
  Site site_;
};

class HostedWorld {
 public:
  /// Sees each step that is to be timed, in its rank's order.
  using Observer = std::function<void(const Step&, const MemoryTracker&)>;

  /// The executor must pass over compute. The seed decides the order of the ranks' turns.
  HostedWorld(int size, Executor& executor, std::uint64_t seed, Observer observer);
  ~HostedWorld();
  HostedWorld(const HostedWorld&) = delete;
  HostedWorld& operator=(const HostedWorld&) = delete;

  /// On the rank's own thread: runs `body` in that rank's turns, unless the run has stopped.
  /// If it throws, the run stops.
  void host(int rank, const std::function<void(HostedRank&)>& body);
  /// On one more thread: gives out turns, and returns once every call of `host` is over. Throws
  /// Fault for a deadlock or a mismatch.
  void run();
  /// On any thread. Each rank's `wait` throws Stopped, in a last turn.
  void stop();
  /// For a rank that will never be hosted. It stops the run.
  void abandon(int rank);

 private:
  HostedRank::Names names_;
  std::unique_ptr<World> world_;
  std::unique_ptr<ThreadScheduler> scheduler_;
  std::vector<HostedRank> ranks_;
};

}  // namespace twinrank::internal
