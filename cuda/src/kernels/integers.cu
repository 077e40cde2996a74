// Thrust's sort and scan, on integers alone: its floating-point scans have no fixed order.
// It is slow to compile, so no other file includes it.

#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/system/cuda/error.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include <numeric>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Keeps Thrust from calling cudaMalloc, which can wait for a stream that NCCL holds.
struct ScratchAllocator {
  using value_type = char;  // NOLINT(readability-identifier-naming): Thrust looks for this name.

  char* allocate(std::ptrdiff_t size_bytes) const { return queue->scratch<char>(size_bytes); }
  void deallocate(char* /*block*/, std::size_t /*size_bytes*/) const {}

  Queue* queue;
};

/// Calls `use(policy)`, for Thrust's algorithms to be queued like our own kernels.
template <typename Use>
void with_thrust(Queue& queue, const Use& use) {
  ScratchAllocator allocator{&queue};
  try {
    use(thrust::cuda::par_nosync(allocator).on(queue.stream()));
  } catch (const thrust::system_error& error) {
    queue.check(static_cast<cudaError_t>(error.code().value()));
    throw;
  }
}

}  // namespace

void place_by_key(Queue& queue, const std::int32_t* keys, Index count, Index key_count,
                  Index* positions, Index* counts) {
  auto* sorted = queue.scratch<std::int32_t>(count);
  auto* origins = queue.scratch<Index>(count);
  for_each_index(queue, count, [=] __device__(Index i) {
    sorted[i] = keys[i];
    origins[i] = i;
  });
  if (count > 1) {
    with_thrust(queue, [&](const auto& policy) {
      thrust::stable_sort_by_key(policy, sorted, sorted + count, origins);
    });
  }
  for_each_index(queue, count, [=] __device__(Index i) { positions[origins[i]] = i; });
  for_each_index(queue, key_count, [=] __device__(Index key) {
    counts[key] = count_leading(count, [&](Index i) { return sorted[i] <= key; }) -
                  count_leading(count, [&](Index i) { return sorted[i] < key; });
  });
}

// A segment's sum is the difference of two running totals, even where they wrap round.
void sum_segments(Queue& queue, Typed x, const std::vector<Index>& lengths, Index* sums) {
  std::vector<Index> host_bounds(lengths.size() + 1);
  std::inclusive_scan(lengths.begin(), lengths.end(), host_bounds.begin() + 1);
  const Index* bounds = queue.upload(host_bounds);
  const Index count = host_bounds.back() + 1;
  auto* totals = queue.scratch<std::uint64_t>(count);
  for_each_index(queue, count,
                 [=] __device__(Index i) { totals[i] = i == 0 ? 0 : load_integer(x, i - 1); });
  with_thrust(queue, [&](const auto& policy) {
    thrust::inclusive_scan(policy, totals, totals + count, totals);
  });
  for_each_index(queue, std::ssize(lengths), [=] __device__(Index segment) {
    sums[segment] = static_cast<Index>(totals[bounds[segment + 1]] - totals[bounds[segment]]);
  });
}

}  // namespace twinrank::cuda::kernels
