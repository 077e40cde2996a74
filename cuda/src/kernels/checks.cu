#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

TWINRANK_DEVICE void complain(Check check, Index value) {
  if (atomicCAS(&check.complaint->check, 0, check.number) == 0) check.complaint->value = value;
}

}  // namespace

void check_below(Queue& queue, Typed indices, Index count, Index limit, Check check) {
  for_each_index(queue, count, [=] __device__(Index i) {
    const Index index = load_integer(indices, i);
    if (!is_below(index, limit)) complain(check, index);
  });
}

void check_distinct(Queue& queue, const Index* positions, Index count, Check check) {
  auto* taken = zeroed_scratch<unsigned>(queue, count);
  for_each_index(queue, count, [=] __device__(Index i) {
    const Index position = positions[i];
    if (is_below(position, count) && atomicExch(taken + position, 1U) != 0) {
      complain(check, position);
    }
  });
}

void check_ascending(Queue& queue, Typed values, Index count, Check check) {
  for_each_index(queue, most(count - 1, 0), [=] __device__(Index i) {
    const Index next = load_integer(values, i + 1);
    if (next < load_integer(values, i)) complain(check, next);
  });
}

}  // namespace twinrank::cuda::kernels
