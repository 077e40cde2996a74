#include <algorithm>
#include <memory>

#include "twinrank/core/internal/run.h"

namespace twinrank::internal {

Workload workload_of(const Problem& problem, Reads reads) {
  std::vector<TensorTypes> types(problem.inputs.size());
  for (int rank = 0; rank < problem.world_size(); ++rank) {
    for (const auto& [name, array] : problem.inputs[rank]) types[rank].emplace(name, array.type());
  }
  // Each answer goes to the back of its line, so the workload can be estimated again.
  const auto next_read = [lines = std::make_shared<Reads>(std::move(reads))](std::string_view name,
                                                                             int rank) {
    std::vector<Array>& line = lines->at({rank, std::string(name)});
    std::ranges::rotate(line, line.begin() + 1);
    return line.back();
  };
  return {.world_size = problem.world_size(),
          .parameters = problem.parameters,
          .input_types = [types = std::move(types)](int rank) { return types.at(rank); },
          .host_read = next_read};
}

}  // namespace twinrank::internal
