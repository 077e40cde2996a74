#include "references/parallel.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_pipeline.h>
#include <oneapi/tbb/task_arena.h>

namespace twinrank::validate::references {

void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work) {
  if (count == 1) {
    work(0);
  } else {
    tbb::parallel_for(std::int64_t{0}, count, work);
  }
}

void in_parallel_then_in_order(std::int64_t count,
                               const std::function<Sequel(std::int64_t)>& work) {
  if (count == 1) {
    work(0)();
    return;
  }
  std::int64_t next = 0;
  const auto deal = [&](tbb::flow_control& control) {
    if (next >= count) control.stop();
    return next++;
  };
  const auto finish = [](const Sequel& sequel) { sequel(); };
  // Enough to keep every thread busy, while few results wait for their turn.
  const auto most_under_way = 2 * static_cast<std::size_t>(tbb::this_task_arena::max_concurrency());
  tbb::parallel_pipeline(
      most_under_way,
      tbb::make_filter<void, std::int64_t>(tbb::filter_mode::serial_in_order, deal) &
          tbb::make_filter<std::int64_t, Sequel>(tbb::filter_mode::parallel, work) &
          tbb::make_filter<Sequel, void>(tbb::filter_mode::serial_in_order, finish));
}

}  // namespace twinrank::validate::references
