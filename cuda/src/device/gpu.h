#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/memory_pool.h"
#include "device/status.h"
#include "twinrank/core/arithmetic.h"

namespace twinrank::cuda {

/// One CUDA device, with its streams and its memory pool. All ranks on the device share them.
class Gpu {
 public:
  /// Throws ResourceError for a device below compute capability 8.0.
  explicit Gpu(int device);

  int device() const { return device_; }
  const std::string& name() const { return name_; }
  void make_current() const;
  /// Throws ResourceError unless this GPU's tensor cores round as `arithmetic` (ampere or hopper)
  /// says.
  void require_tensor_cores(Arithmetic arithmetic) const;
  /// Only compute capability 9.0 has the wgmma instruction.
  bool has_wgmma() const { return major_capability_ == 9; }
  /// Throws ResourceError unless this GPU sums FP8 products as `hopper` says.
  void require_hopper_float8() const;

  cudaStream_t compute_stream() const { return compute_stream_.get(); }
  cudaStream_t communication_stream() const { return communication_stream_.get(); }
  /// Creates a stream for a group of ranks that does not use the shared communication stream.
  cudaStream_t add_stream();

  MemoryPool& pool() const { return *pool_; }

  /// Takes up to `size_bytes` of the pinned staging buffer, from which uploads are asynchronous.
  /// Once the buffer is used up, the result is empty until `reuse_staging`.
  std::span<std::byte> take_staging(std::size_t size_bytes);
  /// Call this function only when every copy from the staging buffer has finished.
  void reuse_staging() { staged_bytes_ = 0; }

  /// Returns a recycled event if there is one, and otherwise creates an event.
  Event take_event();
  void recycle_event(Event event) { spare_events_.push_back(std::move(event)); }

 private:
  int device_;
  std::string name_;
  int major_capability_ = 0;
  Stream compute_stream_;
  Stream communication_stream_;
  std::vector<Stream> own_streams_;
  std::shared_ptr<MemoryPool> pool_;
  Handle<std::byte*, cudaFreeHost> staging_;
  std::size_t staged_bytes_ = 0;
  std::vector<Event> spare_events_;
};

}  // namespace twinrank::cuda
