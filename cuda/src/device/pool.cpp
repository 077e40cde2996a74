#include "device/pool.h"

#include <algorithm>
#include <limits>
#include <vector>

namespace twinrank::cuda {

/// A block's deleter, which also holds what is known of its use.
struct Pool::Release {
  void operator()(std::byte* block) const noexcept {
    if (const std::shared_ptr<Pool> owner = pool.lock()) owner->release(block, other_streams);
  }

  std::weak_ptr<Pool> pool;
  cudaStream_t compute_stream;
  std::vector<cudaStream_t> other_streams;
};

Pool::Pool(int device, cudaStream_t compute_stream)
    : device_(device), compute_stream_(compute_stream) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  pool_.reset(pool);
  // By default a pool hands its memory back whenever the host waits.
  std::uint64_t kept_bytes = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "setting up a memory pool");
}

std::optional<Storage> Pool::try_allocate(std::int64_t size_bytes, cudaStream_t stream) {
  if (size_bytes == 0) return Storage();
  void* block = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&block, size_bytes, pool_.get(), stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return std::nullopt;
  }
  check(status, "allocating memory");
  Storage memory(static_cast<std::byte*>(block), Release{weak_from_this(), compute_stream_, {}});
  note_use(memory, stream);
  return memory;
}

void Pool::trim() {
  for (cudaStream_t stream : {compute_stream_, reclaim_stream_.get()}) {
    check(cudaStreamSynchronize(stream), "freeing memory");
  }
  check(cudaMemPoolTrimTo(pool_.get(), 0), "freeing memory");
}

void Pool::note_use(const Storage& memory, cudaStream_t stream) {
  auto* use = std::get_deleter<Release>(memory);
  if (use != nullptr && stream != use->compute_stream &&
      std::ranges::count(use->other_streams, stream) == 0) {
    use->other_streams.push_back(stream);
  }
}

bool Pool::is_compute_only(const Storage& memory) {
  const auto* use = std::get_deleter<Release>(memory);
  return use != nullptr && use->other_streams.empty();
}

void Pool::release(std::byte* block, std::span<const cudaStream_t> other_streams) noexcept {
  const auto expect = [](cudaError_t status) { warn_unless_success(status, "freeing memory"); };
  const auto follow = [&](cudaStream_t user) {
    expect(cudaEventRecord(last_use_.get(), user));
    expect(cudaStreamWaitEvent(reclaim_stream_.get(), last_use_.get()));
  };
  // A block can be dropped in the middle of another GPU's work.
  int current = device_;
  expect(cudaGetDevice(&current));
  expect(cudaSetDevice(device_));
  if (other_streams.empty()) {
    expect(cudaFreeAsync(block, compute_stream_));
  } else {
    follow(compute_stream_);
    std::ranges::for_each(other_streams, follow);
    expect(cudaFreeAsync(block, reclaim_stream_.get()));
  }
  expect(cudaSetDevice(current));
}

}  // namespace twinrank::cuda
