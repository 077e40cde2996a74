#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "device/gpu.h"
#include "device/timeline.h"
#include "processes/team.h"

namespace twinrank::cuda {

/// The GPUs of all processes, numbered from 0, and this process's access to its own. A lone process
/// has them all; otherwise GPU i is that of process i.
class Devices {
 public:
  /// `wanted` is Options::gpus. Throws ResourceError if there is no driver, or too few GPUs.
  Devices(int wanted, const Team& team, Watch& watch);

  int count() const { return count_; }
  int process_of(int gpu) const { return is_lone_ ? 0 : gpu; }
  bool is_local(int gpu) const { return process_of(gpu) == process_; }
  /// A local one, made current. It is opened at its first use, as that takes time and memory.
  Gpu& use(int gpu);
  /// The name of the first local one.
  const std::string& name() { return use(process_).name(); }

  Timeline& timeline() { return timeline_; }

  /// Throws ResourceError.
  Storage allocate(int gpu, std::int64_t size_bytes, cudaStream_t stream, const Activity& activity);
  /// Queues a copy on the compute stream. The host's bytes may change at once.
  void upload(int gpu, std::byte* to, std::span<const std::byte> bytes, const Activity& activity);
  /// For when the compute stream is known to be idle, since it waits with no time limit.
  void download(int gpu, std::span<std::byte> to, const std::byte* from);

 private:
  bool is_lone_;
  int process_;
  int count_;
  /// CUDA's number for this process's GPU, unless it is alone.
  int own_device_;
  std::map<int, Gpu> opened_;
  Timeline timeline_;
};

/// Which GPU runs each rank. Neighbours share one, since they talk the most.
struct Placement {
  Placement(int ranks, int available_gpus)
      : world_size(ranks), gpus(std::min(ranks, available_gpus)) {}

  int gpu_of(int rank) const { return static_cast<int>(std::int64_t{rank} * gpus / world_size); }

  int world_size;
  int gpus;
};

}  // namespace twinrank::cuda
