#pragma once

#include <string_view>
#include <utility>

#include "engine/call.h"

namespace twinrank::internal {

inline void require_index(const Call& call, std::string_view role, int index, const Group& group) {
  call.require(index >= 0 && index < group.size(),
               "{} {} is outside a group of {}; give its index in the group, from 0 to {}", role,
               index, group.size(), group.size() - 1);
}

/// In a group of one, every collective is a view of its input.
template <typename Op>
Tensor submit_collective(Call& call, const Group& group, Op op, const Tensor& x,
                         const Shape& shape) {
  op.x = call.use(x);
  if (group.size() == 1) return Call::view(x, shape, 0);
  Tensor out = call.allocate({x.dtype(), shape});
  op.out = call.use(out);
  call.submit(op::Collective(std::move(op)));
  return out;
}

/// The shape of each member's part of `x`.
inline Shape scattered_shape(const Call& call, const Tensor& x, const Group& group) {
  call.require(x.shape().axes() > 0 && x.dim(0) == group.size(),
               "x is {}, but its first axis must have the group's size, {}", x.type(),
               group.size());
  return x.shape().without_leading();
}

}  // namespace twinrank::internal
