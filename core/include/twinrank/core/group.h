#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

namespace internal {
class RankQueue;
struct Communicator;
}  // namespace internal

/// Floating-point values are reduced in float32, in ascending order of group index, and rounded
/// once at the end. The result therefore does not depend on NCCL's choice of ring or tree.
enum class Reduction : std::uint8_t { sum, mean, max, min, product };

struct Send {
  /// The receiver's index in the group, which is not its global rank.
  int peer = 0;
  Tensor tensor;
};

struct Receive {
  /// The sender's index in the group.
  int peer = 0;
  TensorType type;
};

/// One rank's handle to a process group, like an NCCL communicator. Get one from a Rank or a Mesh.
///
/// Every call is asynchronous. Calls run in program order on the group's stream. A call starts
/// after the compute that was queued before it, and overlaps the compute that is queued after it.
/// All members must make the same collective calls in the same order, with equal types and shapes;
/// otherwise the run throws Fault.
class Group {
 public:
  int size() const;
  /// This rank's index in the group, from 0. Predicting time is faster if an algorithm does not
  /// call this, because ranks that never learn their index act alike, and only one needs to be
  /// recorded.
  int index() const;

  /// Sends and receives that progress together, as between ncclGroupStart and ncclGroupEnd.
  /// Messages between two ranks match in program order. A send is not buffered: it completes only
  /// when its receive has been posted. Returns the received tensors, in the order of `receives`.
  std::vector<Tensor> exchange(const std::vector<Send>& sends, const std::vector<Receive>& receives,
                               Site site = Site::current()) const;

  /// Sends `x` to member (index + distance) mod size, and returns the tensor that member
  /// (index - distance) mod size sent.
  Tensor shift(const Tensor& x, int distance, Site site = Site::current()) const;
  /// Like `shift`, for several tensors in one exchange.
  std::vector<Tensor> shift_all(std::vector<Tensor> tensors, int distance,
                                Site site = Site::current()) const;

  /// Stacks every member's `x` along a new leading axis.
  Tensor all_gather(const Tensor& x, Site site = Site::current()) const;
  /// Takes floating-point tensors, and also int32 and int64 for any reduction but `mean`.
  Tensor all_reduce(const Tensor& x, Reduction reduction = Reduction::sum,
                    Site site = Site::current()) const;
  /// `x` is [size(), ...], and member i gets the reduction of every member's x[i].
  Tensor reduce_scatter(const Tensor& x, Reduction reduction = Reduction::sum,
                        Site site = Site::current()) const;
  /// Returns the `x` of the member with index `root`. Other members' `x` gives only the type and
  /// shape.
  Tensor broadcast(const Tensor& x, int root, Site site = Site::current()) const;
  /// Like PyTorch's all_to_all_single with split sizes. Sends the next `send_rows[i]` rows of `x`
  /// to member i, receives `receive_rows[i]` rows from member i, and concatenates the received rows
  /// in order of sender. The first axis of `x` may differ between members.
  Tensor all_to_all(const Tensor& x, std::vector<std::int64_t> send_rows,
                    std::vector<std::int64_t> receive_rows, Site site = Site::current()) const;

 private:
  friend class internal::Call;
  friend class internal::RankQueue;

  Group(internal::RankQueue& queue, internal::Communicator& communicator, int index, int stream)
      : queue_(&queue), communicator_(&communicator), index_(index), stream_(stream) {}

  internal::RankQueue* queue_;
  internal::Communicator* communicator_;
  int index_;
  int stream_;
};

}  // namespace twinrank
