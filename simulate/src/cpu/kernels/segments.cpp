// Sums consecutive segments, of given lengths, of an integer tensor.

#include <numeric>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::simulate {
namespace {

/// Sums in int64, wrapping around on overflow as a GPU does.
template <typename Integer>
std::int64_t sum_of(const Integer* first, std::int64_t count) {
  std::uint64_t sum = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    sum += static_cast<std::uint64_t>(std::int64_t{first[i]});
  }
  return static_cast<std::int64_t>(sum);
}

template <typename Integer>
void sum_segments_as(const op::SumSegments& op) {
  std::vector<std::int64_t> starts(op.lengths.size());
  std::exclusive_scan(op.lengths.begin(), op.lengths.end(), starts.begin(), std::int64_t{0});
  parallel_each(std::ssize(starts), op.x.size_bytes() / std::ssize(starts), [&](std::int64_t i) {
    op.sums.data_as<std::int64_t>()[i] = sum_of(op.x.data_as<Integer>() + starts[i], op.lengths[i]);
  });
}

}  // namespace

void execute(const Cpu& cpu, const op::SumSegments& op) {
  allocate(cpu, op.sums);
  if (op.lengths.empty()) return;
  internal::visit_integer(
      op.x.dtype(), [&](internal::Int32) { sum_segments_as<std::int32_t>(op); },
      [&](internal::Int64) { sum_segments_as<std::int64_t>(op); });
}

}  // namespace twinrank::simulate
