#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "device/status.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::cuda {

using internal::Storage;

/// One GPU's memory, from CUDA's stream-ordered allocator, so that neither allocating nor freeing
/// blocks the host. The host may drop a block as soon as the block's last use is queued.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  /// The device must be current, and its compute stream must outlive the pool.
  MemoryPool(int device, cudaStream_t compute_stream);

  /// Allocates memory that later work on `stream` may use. Returns nothing if the GPU is full.
  std::optional<Storage> try_allocate(std::int64_t size_bytes, cudaStream_t stream);
  /// Returns cached memory to the driver. This function synchronises with no timeout, so drain the
  /// EventQueue first.
  void trim();

  /// As PyTorch's Tensor.record_stream: delays the block's free until `stream` has finished with
  /// the block. The compute stream is always waited for, and need not be recorded.
  static void record_stream(const Storage& memory, cudaStream_t stream);
  /// Whether only the compute stream has used the block, so that a kernel may overwrite it in
  /// place.
  static bool is_compute_only(const Storage& memory);

 private:
  struct Release;

  void release(std::byte* block, std::span<const cudaStream_t> other_streams) noexcept;

  int device_;
  cudaStream_t compute_stream_;
  /// Frees the blocks that several streams used. This stream waits for all of a block's users, so
  /// that the users never wait for each other.
  Stream reclaim_stream_ = make_stream();
  /// The event through which `reclaim_stream_` waits for each user. It can be recorded again at
  /// once, because a wait refers to the recording that came before it.
  Event last_use_ = make_event();
  Handle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

}  // namespace twinrank::cuda
