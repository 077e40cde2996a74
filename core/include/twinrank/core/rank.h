#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/core/group.h"
#include "twinrank/core/tensor.h"

namespace twinrank {

/// Groups share one communication stream a rank, unless they ask for their own.
enum class GroupStream : std::uint8_t { shared, own };

/// Compute that is priced but never carried out, such as a norm or an optimiser step.
struct Work {
  std::string name;
  double flops = 0;
  double memory_traffic_bytes = 0;
  /// Selects the GPU's rate of arithmetic.
  DType dtype = DType::bfloat16;
  /// What it must wait for.
  std::vector<Tensor> inputs;
  std::vector<TensorType> outputs;
  /// Its time, where that is known, as it is for a region that was estimated on its own.
  std::optional<double> seconds;
};

/// What a description is given: its place in the world, its groups, and new tensors.
/// It is valid, as they are, until the description returns.
class Rank {
 public:
  explicit Rank(internal::RankQueue& queue) : queue_(&queue) {}

  int index() const;
  int world_size() const;

  Group world() const;
  /// Any list of ranks that holds this one. Members meet if they give the same three arguments.
  Group group(std::string name, const std::vector<int>& members,
              GroupStream stream = GroupStream::shared, Site site = Site::current()) const;

  Tensor full(const TensorType& type, float value, Site site = Site::current()) const;
  Tensor zeros(const TensorType& type, Site site = Site::current()) const {
    return full(type, 0, site);
  }
  /// Copies values from the host.
  Tensor upload(Array values, Site site = Site::current()) const;
  /// Runs with values refuse it.
  std::vector<Tensor> work(const Work& work, Site site = Site::current()) const;

 private:
  friend class Mesh;
  friend class internal::Call;

  internal::RankQueue* queue_;
};

/// The world as a grid with named axes. Ranks count in row-major order, so the last axis holds
/// neighbours.
class Mesh {
 public:
  struct Axis {
    std::string name;
    int size = 1;
  };

  /// The sizes must multiply to the world's.
  Mesh(const Rank& rank, std::vector<Axis> axes, Site site = Site::current());

  /// The ranks that differ from this one along that axis alone.
  Group along(std::string_view axis, GroupStream stream = GroupStream::shared,
              Site site = Site::current()) const;

 private:
  internal::RankQueue* queue_;
  std::vector<Axis> axes_;
};

}  // namespace twinrank
