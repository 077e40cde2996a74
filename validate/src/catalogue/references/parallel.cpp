// Parallel loops on CPU threads, for the float64 references. No result depends on the number of
// threads.

#include "catalogue/references/parallel.h"

#include <algorithm>
#include <vector>

#include "twinrank/core/internal/threads.h"

namespace twinrank::validate::references {

void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work) {
  if (count == 1) {
    work(0);
    return;
  }
  internal::split_among_threads(count, /*grain=*/1, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t item = first; item < end; ++item) work(item);
  });
}

void in_parallel_then_in_order(std::int64_t count,
                               const std::function<SerialStep(std::int64_t)>& work) {
  // A batch is large enough to keep every thread busy, and small enough that the results waiting
  // for their serial steps take little memory.
  const std::int64_t batch = 2 * std::int64_t{internal::available_threads()};
  for (std::int64_t first = 0; first < count; first += batch) {
    std::vector<SerialStep> steps(std::min(batch, count - first));
    in_parallel(std::ssize(steps), [&](std::int64_t i) { steps[i] = work(first + i); });
    for (const SerialStep& step : steps) step();
  }
}

}  // namespace twinrank::validate::references
