// Kernels that validate indices on the device. operations/value_checks.h reports their failures.

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// Only the first failure on a GPU is recorded, since later ones may be its consequences.
TWINRANK_DEVICE void record_failure(Check check, Index value) {
  if (atomicCAS(&check.failure->check, 0, check.number) == 0) check.failure->value = value;
}

}  // namespace

void check_in_range(LaunchContext& context, TypedPointer indices, Index count, Index lowest,
                    Index limit, Check check) {
  for_each_index(context, count, [=] __device__(Index i) {
    const Index index = load_integer(indices, i);
    if (index < lowest || index >= limit) record_failure(check, index);
  });
}

// Each position sets a flag, and a flag that was already set shows a repeat. Positions out of range
// are left to `check_in_range`.
void check_distinct(LaunchContext& context, const Index* positions, Index count, Index limit,
                    Check check) {
  auto* taken = zeroed_scratch<unsigned>(context, limit);
  for_each_index(context, count, [=] __device__(Index i) {
    const Index position = positions[i];
    if (in_range(position, limit) && atomicExch(taken + position, 1U) != 0) {
      record_failure(check, position);
    }
  });
}

void check_ascending(LaunchContext& context, TypedPointer values, Index count, Check check) {
  for_each_index(context, max_index(count - 1, 0), [=] __device__(Index i) {
    const Index next = load_integer(values, i + 1);
    if (next < load_integer(values, i)) record_failure(check, next);
  });
}

}  // namespace twinrank::cuda::kernels
