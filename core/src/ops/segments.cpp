// Checks the operands of `sum_segments`, and queues it.

#include <utility>

#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {

Tensor sum_segments(const Tensor& x, std::vector<std::int64_t> lengths, Site site) {
  internal::Call call("sum_segments", x, site);
  call.require_integers("x", x);
  call.require_partition("lengths", lengths, x.dim(0));
  Tensor sums = call.allocate({DType::int64, {std::ssize(lengths)}});
  call.submit(op::SumSegments{std::move(lengths), call.use(x), call.use(sums)});
  return sums;
}

}  // namespace twinrank
