#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/group.h"
#include "twinrank/core/tensor.h"

namespace twinrank {

/// The stream that a group's communication runs on. By default all groups of a rank share one
/// stream, so their calls run one at a time. A group with its `own` stream can overlap the others.
enum class GroupStream : std::uint8_t { shared, own };

/// A kernel given only by its cost, for compute that twinrank has no operation for, such as a norm
/// or an optimiser step. Its time can be predicted, but it computes no values.
struct Work {
  std::string name;
  double flops = 0;
  double memory_traffic_bytes = 0;
  /// Selects which of the GPU's peak FLOP rates applies.
  DType dtype = DType::bfloat16;
  /// The tensors that must be ready before the kernel starts.
  std::vector<Tensor> inputs;
  std::vector<TensorType> outputs;
  /// The kernel's time, if it is already known. It replaces the time from FLOPs and bytes.
  std::optional<double> seconds;
};

/// The handle that a description (the function that each rank of an algorithm runs) has to its
/// rank. A Rank creates groups and new tensors. The Rank and its groups are valid only until the
/// description returns.
class Rank {
 public:
  explicit Rank(internal::RankQueue& queue) : queue_(&queue) {}

  /// The global rank. Predicting time is faster if a description does not call this, because ranks
  /// that never learn their index act alike, and only one needs to be recorded.
  int index() const;
  int world_size() const;

  /// The group of all ranks.
  Group world() const;
  /// A group of arbitrary global ranks, like torch.distributed.new_group. `members` must include
  /// this rank. Every member must pass the same name, members and stream.
  Group group(std::string name, const std::vector<int>& members,
              GroupStream stream = GroupStream::shared, Site site = Site::current()) const;

  /// Like torch.full. For an integer type, `value` must be a whole number within +-2^24.
  Tensor full(const TensorType& type, float value, Site site = Site::current()) const;
  Tensor zeros(const TensorType& type, Site site = Site::current()) const {
    return full(type, 0, site);
  }
  /// Copies an array from the host to this rank.
  Tensor upload(Array values, Site site = Site::current()) const;
  /// Queues a cost-only kernel, and returns its outputs. A run that computes values throws Fault.
  std::vector<Tensor> work(const Work& work, Site site = Site::current()) const;

 private:
  friend class Mesh;
  friend class internal::Call;

  internal::RankQueue* queue_;
};

/// The world as a grid with named axes, like PyTorch's DeviceMesh. Ranks are laid out in row-major
/// order, so consecutive ranks differ along the last axis.
class Mesh {
 public:
  struct Axis {
    std::string name;
    int size = 1;
  };

  /// The product of the axes' sizes must equal the world size.
  Mesh(const Rank& rank, std::vector<Axis> axes, Site site = Site::current());

  /// The group of ranks whose coordinates equal this rank's on every axis except `axis`.
  Group along(std::string_view axis, GroupStream stream = GroupStream::shared,
              Site site = Site::current()) const;

 private:
  internal::RankQueue* queue_;
  std::vector<Axis> axes_;
};

}  // namespace twinrank
