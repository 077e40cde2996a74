// One GPU's stream-ordered memory pool. A block is freed only after every stream that used it has
// finished with it.

#include "device/memory_pool.h"

#include <algorithm>
#include <limits>
#include <vector>

namespace twinrank::cuda {

/// A block's shared_ptr deleter, which also lists the streams that have used the block.
struct MemoryPool::Release {
  void operator()(std::byte* block) const noexcept {
    if (const std::shared_ptr<MemoryPool> owner = pool.lock()) owner->release(block, other_streams);
  }

  std::weak_ptr<MemoryPool> pool;
  cudaStream_t compute_stream;
  std::vector<cudaStream_t> other_streams;
};

MemoryPool::MemoryPool(int device, cudaStream_t compute_stream)
    : device_(device), compute_stream_(compute_stream) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  pool_.reset(pool);
  // By default a pool returns its unused memory to the driver at every synchronisation.
  std::uint64_t release_threshold_bytes = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &release_threshold_bytes),
        "setting up a memory pool");
}

std::optional<Storage> MemoryPool::try_allocate(std::int64_t size_bytes, cudaStream_t stream) {
  if (size_bytes == 0) return Storage();
  void* block = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&block, size_bytes, pool_.get(), stream);
  if (status == cudaErrorMemoryAllocation) {
    // Clears the error, which the next launch would otherwise report.
    cudaGetLastError();
    return std::nullopt;
  }
  check(status, "allocating memory");
  Storage memory(
      static_cast<std::byte*>(block),
      Release{.pool = weak_from_this(), .compute_stream = compute_stream_, .other_streams = {}});
  record_stream(memory, stream);
  return memory;
}

void MemoryPool::trim() {
  for (cudaStream_t stream : {compute_stream_, reclaim_stream_.get()}) {
    check(cudaStreamSynchronize(stream), "freeing memory");
  }
  check(cudaMemPoolTrimTo(pool_.get(), /*minBytesToKeep=*/0), "freeing memory");
}

void MemoryPool::record_stream(const Storage& memory, cudaStream_t stream) {
  auto* deleter = std::get_deleter<Release>(memory);
  if (deleter != nullptr && stream != deleter->compute_stream &&
      std::ranges::count(deleter->other_streams, stream) == 0) {
    deleter->other_streams.push_back(stream);
  }
}

bool MemoryPool::is_compute_only(const Storage& memory) {
  const auto* deleter = std::get_deleter<Release>(memory);
  return deleter != nullptr && deleter->other_streams.empty();
}

void MemoryPool::release(std::byte* block, std::span<const cudaStream_t> other_streams) noexcept {
  const auto warn_on_error = [](cudaError_t status) {
    warn_unless_success(status, "freeing memory");
  };
  const auto wait_for = [&](cudaStream_t user) {
    warn_on_error(cudaEventRecord(last_use_.get(), user));
    warn_on_error(cudaStreamWaitEvent(reclaim_stream_.get(), last_use_.get()));
  };
  // The last reference to a block can be dropped while another GPU is the current device.
  int current = device_;
  warn_on_error(cudaGetDevice(&current));
  warn_on_error(cudaSetDevice(device_));
  // Stream order protects a block that only the compute stream used. Any other block is freed on
  // the reclaim stream, once that stream has waited for each of the block's users.
  if (other_streams.empty()) {
    warn_on_error(cudaFreeAsync(block, compute_stream_));
  } else {
    wait_for(compute_stream_);
    std::ranges::for_each(other_streams, wait_for);
    warn_on_error(cudaFreeAsync(block, reclaim_stream_.get()));
  }
  warn_on_error(cudaSetDevice(current));
}

}  // namespace twinrank::cuda
