#include "references/parallel.h"

#include <algorithm>
#include <vector>

#include "twinrank/core/internal/threads.h"

namespace twinrank::validate::references {

void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work) {
  if (count == 1) {
    work(0);
    return;
  }
  internal::split_among_threads(count, 1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t item = first; item < end; ++item) work(item);
  });
}

void in_parallel_then_in_order(std::int64_t count,
                               const std::function<Sequel(std::int64_t)>& work) {
  // Enough to keep every thread busy, while few results wait for their turn.
  const std::int64_t batch = 2 * std::int64_t{internal::available_threads()};
  for (std::int64_t first = 0; first < count; first += batch) {
    std::vector<Sequel> sequels(std::min(batch, count - first));
    in_parallel(std::ssize(sequels), [&](std::int64_t i) { sequels[i] = work(first + i); });
    for (const Sequel& sequel : sequels) sequel();
  }
}

}  // namespace twinrank::validate::references
