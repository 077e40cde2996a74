#pragma once

// The checks and the queueing that Group's collectives share with the collectives that PyTorch
// scripts call (internal/hosted.h).

#include <string_view>
#include <utility>

#include "engine/call.h"

namespace twinrank::internal {

/// Fails unless `index` is a valid rank within `group`, counted from 0. `role` is the error
/// message's word for that rank, such as "root" or "peer".
inline void require_index(const Call& call, std::string_view role, int index, const Group& group) {
  call.require(index >= 0 && index < group.size(),
               "{} {} is outside a group of {}; give its index in the group, from 0 to {}", role,
               index, group.size(), group.size() - 1);
}

/// Queues a collective whose output has the type of `x` and the given shape. In a group of one
/// rank nothing is queued, and the result is a view of `x`.
template <typename Op>
Tensor submit_collective(Call& call, const Group& group, Op op, const Tensor& x,
                         const Shape& shape) {
  // `use` refuses a tensor of another rank or run, so it comes first even in a group of one.
  op.x = call.use(x);
  if (group.size() == 1) return Call::view(x, shape, /*offset_bytes=*/0);
  Tensor out = call.allocate({x.dtype(), shape});
  op.out = call.use(out);
  call.submit(op::Collective(std::move(op)));
  return out;
}

/// The shape of a reduce-scatter's output. Fails unless `x` is [group size, ...].
inline Shape scattered_shape(const Call& call, const Tensor& x, const Group& group) {
  call.require(x.shape().axes() > 0 && x.dim(0) == group.size(),
               "x is {}, but its first axis must have the group's size, {}", x.type(),
               group.size());
  return x.shape().without_leading();
}

}  // namespace twinrank::internal
