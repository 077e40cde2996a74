#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "device/event_queue.h"
#include "device/gpu.h"
#include "processes/process_set.h"

namespace twinrank::cuda {

/// The GPUs of all processes, numbered from 0, with access to this process's own. A single process
/// owns every GPU. With several processes, process i owns GPU i. An `activity` parameter names the
/// work in progress, for error messages.
class Devices {
 public:
  /// `wanted` is Options::gpus. Throws ResourceError if there is no driver, or too few GPUs.
  Devices(int wanted, const ProcessSet& processes, Watchdog& watchdog);

  int count() const { return count_; }
  int process_of(int gpu) const { return is_single_process_ ? 0 : gpu; }
  bool is_local(int gpu) const { return process_of(gpu) == process_; }
  /// Makes a local GPU the current device. A GPU is opened at its first use, because a CUDA context
  /// costs time and memory.
  Gpu& use(int gpu);
  /// The product name of this process's first GPU.
  const std::string& name() { return use(process_).name(); }

  EventQueue& events() { return events_; }

  /// Allocates in stream order. Throws ResourceError if the GPU is out of memory.
  Storage allocate(int gpu, std::int64_t size_bytes, cudaStream_t stream, const Activity& activity);
  /// Queues a host-to-device copy on the compute stream. The bytes are staged in pinned memory, so
  /// the caller may overwrite them as soon as this function returns.
  void upload(int gpu, std::byte* to, std::span<const std::byte> bytes, const Activity& activity);
  /// Copies to the host and waits with no timeout, so the compute stream must already be idle.
  void download(int gpu, std::span<std::byte> to, const std::byte* from);

 private:
  bool is_single_process_;
  int process_;
  int count_;
  /// This process's CUDA device ordinal, when there are several processes.
  int own_device_;
  std::map<int, Gpu> opened_;
  EventQueue events_;
};

/// Assigns ranks to GPUs. With more ranks than GPUs, consecutive ranks share a GPU, because
/// neighbours usually exchange the most data.
struct Placement {
  Placement(int ranks, int available_gpus)
      : world_size(ranks), gpus(std::min(ranks, available_gpus)) {}

  int gpu_of(int rank) const { return static_cast<int>(std::int64_t{rank} * gpus / world_size); }

  int world_size;
  int gpus;
};

}  // namespace twinrank::cuda
