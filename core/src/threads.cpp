// Parallel loops on the host's cores, as a thin layer over oneTBB.

#include "twinrank/core/internal/threads.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <optional>

namespace twinrank::internal {

void with_threads(int threads, const std::function<void()>& body) {
  // By default, oneTBB never starts more threads than there are cores.
  std::optional<tbb::global_control> beyond_cores;
  if (threads > tbb::info::default_concurrency()) {
    beyond_cores.emplace(tbb::global_control::max_allowed_parallelism, threads);
  }
  // The arena reserves one slot for the calling thread, so `body` always runs on that thread.
  tbb::task_arena(threads == 0 ? tbb::task_arena::automatic : threads).execute(body);
}

int available_threads() { return tbb::this_task_arena::max_concurrency(); }

void split_among_threads(std::int64_t count, std::int64_t grain,
                         const std::function<void(std::int64_t, std::int64_t)>& body) {
  using Items = tbb::blocked_range<std::int64_t>;
  tbb::parallel_for(Items(0, count, grain),
                    [&](const Items& range) { body(range.begin(), range.end()); });
}

}  // namespace twinrank::internal
