#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

Members::Members(int first, int stride, int size)
    : first_(first), stride_(size > 1 ? stride : 1), size_(size) {}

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

}  // namespace twinrank::internal
