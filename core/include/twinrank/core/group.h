#pragma once

#include <cstdint>
#include <vector>

#include "twinrank/core/tensor.h"

namespace twinrank {

namespace internal {
class RankQueue;
struct Communicator;
}  // namespace internal

/// Floating values are reduced in float32, in ascending order of group index, and rounded once.
enum class Reduction : std::uint8_t { sum, mean, max, min, product };

struct Send {
  /// An index in the group, not a rank of the world.
  int peer = 0;
  Tensor tensor;
};

struct Receive {
  int peer = 0;
  TensorType type;
};

/// One rank's handle to a set of ranks that communicate. Get one from a Rank or a Mesh.
///
/// Calls return at once. They run in order on the group's stream, each after the compute that
/// was queued before it, so communication overlaps the compute that is queued after it.
/// Every member must make the same collective calls, in one order, with equal types and shapes.
class Group {
 public:
  int size() const;
  /// This rank's place in the group, from 0. An estimate is quickest where ranks do not ask.
  int index() const;

  /// Sends and receives that progress together, like an NCCL group. Messages between two ranks
  /// match in order, and a send is complete only once it is matched. Returns what was received.
  std::vector<Tensor> exchange(const std::vector<Send>& sends, const std::vector<Receive>& receives,
                               Site site = Site::current()) const;

  /// Sends to the member `distance` places on, round the ring, and returns what arrives.
  Tensor shift(const Tensor& x, int distance, Site site = Site::current()) const;
  std::vector<Tensor> shift_all(std::vector<Tensor> tensors, int distance,
                                Site site = Site::current()) const;

  /// Stacks every member's `x` along a new leading axis.
  Tensor all_gather(const Tensor& x, Site site = Site::current()) const;
  Tensor all_reduce(const Tensor& x, Reduction reduction = Reduction::sum,
                    Site site = Site::current()) const;
  /// `x` is [size(), ...], and member i gets the reduction of every member's x[i].
  Tensor reduce_scatter(const Tensor& x, Reduction reduction = Reduction::sum,
                        Site site = Site::current()) const;
  /// The root's `x`. The other members' `x` gives only the type.
  Tensor broadcast(const Tensor& x, int root, Site site = Site::current()) const;
  /// Sends the next `send_rows[i]` rows of `x` to member i, and joins what arrives in the order of
  /// the senders. Members may differ in the size of the first axis.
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
