#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "device/status.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::cuda {

using internal::Storage;

/// One GPU's memory, allocated and freed in stream order, so that neither makes the host wait.
/// The host may drop a block as soon as its last use is queued.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// The device must be current, and its compute stream must outlive the pool.
  Pool(int device, cudaStream_t compute_stream);

  /// Memory that `stream` may use from here on. Nothing if the GPU is full.
  std::optional<Storage> try_allocate(std::int64_t size_bytes, cudaStream_t stream);
  /// Gives what is not in use back to the driver. It waits, so the timeline must be drained.
  void trim();

  /// Any block may be used on the compute stream. Other streams must say so.
  static void note_use(const Storage& memory, cudaStream_t stream);
  /// Whether no other stream may still be reading it.
  static bool is_compute_only(const Storage& memory);

 private:
  struct Release;

  void release(std::byte* block, std::span<const cudaStream_t> other_streams) noexcept;

  int device_;
  cudaStream_t compute_stream_;
  /// Waits for every stream that used a block and then frees it, so that none of them has to wait.
  Stream reclaim_stream_ = make_stream();
  Event last_use_ = make_event();
  Handle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

}  // namespace twinrank::cuda
