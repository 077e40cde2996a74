#include <numeric>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"

namespace twinrank::simulate {
namespace {

/// Sums wrap round, as they do on a GPU.
template <typename Integer>
std::int64_t sum_of(const Integer* first, std::int64_t count) {
  std::uint64_t sum = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    sum += static_cast<std::uint64_t>(std::int64_t{first[i]});
  }
  return static_cast<std::int64_t>(sum);
}

}  // namespace

void execute(const Cpu& cpu, const op::SumSegments& op) {
  allocate(cpu, op.sums);
  if (op.lengths.empty()) return;
  std::vector<std::int64_t> starts(op.lengths.size());
  std::exclusive_scan(op.lengths.begin(), op.lengths.end(), starts.begin(), std::int64_t{0});
  parallel_each(std::ssize(starts), op.x.size_bytes() / std::ssize(starts), [&](std::int64_t i) {
    op.sums.data_as<std::int64_t>()[i] =
        op.x.dtype() == DType::int32
            ? sum_of(op.x.data_as<std::int32_t>() + starts[i], op.lengths[i])
            : sum_of(op.x.data_as<std::int64_t>() + starts[i], op.lengths[i]);
  });
}

}  // namespace twinrank::simulate
