// Operations built on Thrust's sort and scan. They take only integers, because Thrust's
// floating-point scans add in no fixed order. Thrust is slow to compile, so no other file uses it.

#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/system/cuda/error.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include <numeric>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Gives Thrust its temporary storage from the stream-ordered pool. Thrust's default, cudaMalloc,
/// can synchronise the device, and so deadlock with an NCCL kernel that waits for a peer.
struct ScratchAllocator {
  using value_type = char;  // NOLINT(readability-identifier-naming): Thrust looks for this name.

  char* allocate(std::ptrdiff_t size_bytes) const { return context->scratch<char>(size_bytes); }
  void deallocate(char* /*block*/, std::size_t /*size_bytes*/) const {}

  LaunchContext* context;
};

/// Calls `use(policy)` with an execution policy that launches on the context's stream and does not
/// synchronise.
template <typename Use>
void with_thrust(LaunchContext& context, const Use& use) {
  ScratchAllocator allocator{&context};
  try {
    use(thrust::cuda::par_nosync(allocator).on(context.stream()));
  } catch (const thrust::system_error& error) {
    context.check(static_cast<cudaError_t>(error.code().value()));
    throw;
  }
}

}  // namespace

// Sorts the keys' destinations together with their original indices, and inverts that permutation
// to give each key's position. The keys that have no destination sort last.
void place_by_key(LaunchContext& context, const std::int32_t* keys, MatrixShape shape,
                  internal::Destinations destinations, Index* positions, Index* counts) {
  const Index count = shape.rows * shape.columns;
  auto* sorted = context.scratch<std::int32_t>(count);
  auto* source_indices = context.scratch<Index>(count);
  for_each_element(context, shape, [=] __device__(Index token, Index choice) {
    const Index first = token * shape.columns;
    sorted[first + choice] =
        static_cast<std::int32_t>(destinations.of_choice(keys + first, choice));
    source_indices[first + choice] = first + choice;
  });
  if (count > 1) {
    with_thrust(context, [&](const auto& policy) {
      thrust::stable_sort_by_key(policy, sorted, sorted + count, source_indices);
    });
  }
  for_each_index(context, count, [=] __device__(Index i) {
    positions[source_indices[i]] = sorted[i] < destinations.count ? i : internal::kNoRow;
  });
  // A destination's count is the length of its sorted run, found by two binary searches.
  for_each_index(context, destinations.count, [=] __device__(Index key) {
    counts[key] = partition_point(count, [&](Index i) { return sorted[i] <= key; }) -
                  partition_point(count, [&](Index i) { return sorted[i] < key; });
  });
}

// A segment's sum is the difference of two prefix sums. The prefix sums are unsigned, so the
// difference is right even if they overflow.
void sum_segments(LaunchContext& context, TypedPointer x, const std::vector<Index>& lengths,
                  Index* sums) {
  std::vector<Index> host_offsets(lengths.size() + 1);
  std::inclusive_scan(lengths.begin(), lengths.end(), host_offsets.begin() + 1);
  const Index* offsets = context.upload(host_offsets);
  const Index count = host_offsets.back() + 1;
  auto* prefix_sums = context.scratch<std::uint64_t>(count);
  for_each_index(context, count,
                 [=] __device__(Index i) { prefix_sums[i] = i == 0 ? 0 : load_integer(x, i - 1); });
  with_thrust(context, [&](const auto& policy) {
    thrust::inclusive_scan(policy, prefix_sums, prefix_sums + count, prefix_sums);
  });
  for_each_index(context, std::ssize(lengths), [=] __device__(Index segment) {
    sums[segment] =
        static_cast<Index>(prefix_sums[offsets[segment + 1]] - prefix_sums[offsets[segment]]);
  });
}

}  // namespace twinrank::cuda::kernels
