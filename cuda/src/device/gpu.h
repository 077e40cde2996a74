#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/pool.h"
#include "device/status.h"
#include "twinrank/core/arithmetic.h"

namespace twinrank::cuda {

/// One device, with its streams and memory. Ranks that share it share those too.
class Gpu {
 public:
  /// Throws ResourceError for one that is too old.
  explicit Gpu(int device);

  int device() const { return device_; }
  const std::string& name() const { return name_; }
  void make_current() const;
  /// Throws ResourceError unless its tensor cores have that arithmetic.
  void require_cores(Arithmetic arithmetic) const;

  cudaStream_t compute_stream() const { return compute_stream_.get(); }
  cudaStream_t communication_stream() const { return communication_stream_.get(); }
  /// For a group that asks for its own.
  cudaStream_t add_stream();

  Pool& pool() const { return *pool_; }

  /// Up to `size_bytes` of pinned host memory, from which a copy needs no wait. It is empty when
  /// all is taken, until `reuse_staging`.
  std::span<std::byte> take_staging(std::size_t size_bytes);
  void reuse_staging() { staged_bytes_ = 0; }

  /// An event from an earlier `keep_event`, or a new one.
  Event take_event();
  void keep_event(Event event) { spare_events_.push_back(std::move(event)); }

 private:
  int device_;
  std::string name_;
  int major_capability_ = 0;
  Stream compute_stream_;
  Stream communication_stream_;
  std::vector<Stream> own_streams_;
  std::shared_ptr<Pool> pool_;
  Handle<std::byte*, cudaFreeHost> staging_;
  std::size_t staged_bytes_ = 0;
  std::vector<Event> spare_events_;
};

}  // namespace twinrank::cuda
