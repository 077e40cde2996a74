// The parts of executor.h that are not inline.

#include "twinrank/core/internal/executor.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank::internal {

// A group of one rank always gets stride 1, so that it compares equal however it was made.
Members::Members(int first, int stride, int size)
    : first_(first), stride_(size > 1 ? stride : 1), size_(size) {}

// The first two ranks suggest a stride. The list is kept only if a later rank breaks that stride.
Members::Members(const std::vector<int>& ranks)
    : Members(ranks.front(), ranks.size() > 1 ? ranks[1] - ranks[0] : 1,
              static_cast<int>(ranks.size())) {
  for (int index = 2; index < size_; ++index) {
    if (ranks[index] - ranks[index - 1] != stride_) {
      irregular_ = ranks;
      break;
    }
  }
}

Members Members::moved_by(int distance) const {
  Members moved = *this;
  moved.first_ += distance;
  for (int& rank : moved.irregular_) rank += distance;
  return moved;
}

bool Members::lie_within(int world_size) const {
  const auto is_within = [&](int rank) { return rank >= 0 && rank < world_size; };
  return is_within(first_) && is_within((*this)[size_ - 1]) &&
         std::ranges::all_of(irregular_, is_within);
}

std::vector<Array> Executor::to_host(std::span<const RankTensor> tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const RankTensor& held : tensors) arrays.push_back(held.tensor.to_array());
  return arrays;
}

void reject_step(const Step& step, const std::string& reason) {
  throw Fault(
      fmt::format("rank {}: {} at {}: {}", step.rank, step.name, to_text(step.site), reason));
}

}  // namespace twinrank::internal
