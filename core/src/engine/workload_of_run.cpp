// Turns a finished run into a Workload: the inputs' shapes, and the values that the ranks read back
// to the host. That is enough to record the same run again without values, and predict its time.

#include <algorithm>
#include <memory>

#include "twinrank/core/internal/run.h"

namespace twinrank::internal {

Workload workload_of(const Problem& problem, Reads reads) {
  std::vector<TensorTypes> types(problem.inputs.size());
  for (int rank = 0; rank < problem.world_size(); ++rank) {
    for (const auto& [name, array] : problem.inputs[rank]) types[rank].emplace(name, array.type());
  }
  // A rank may read one name several times. Each value is rotated to the back of its queue once it
  // has been given, so that the workload can be recorded any number of times.
  const auto next_read = [queues = std::make_shared<Reads>(std::move(reads))](std::string_view name,
                                                                              int rank) {
    std::vector<Array>& queue = queues->at({rank, std::string(name)});
    std::ranges::rotate(queue, queue.begin() + 1);
    return queue.back();
  };
  return {.world_size = problem.world_size(),
          .parameters = problem.parameters,
          .input_types = [types = std::move(types)](int rank) { return types.at(rank); },
          .host_read = next_read};
}

}  // namespace twinrank::internal
