// Runs a float64 reference on each data-parallel replica. A replica is a group of consecutive
// ranks, and the parameter `dp` is the number of replicas.

#include "catalogue/references/references.h"

#include <utility>

namespace twinrank::validate::references {

Answer for_each_group(GroupReference reference, const Request& request) {
  const std::size_t group_size = request.inputs.size() / request.parameters.integer("dp");
  Answer answer;
  for (std::size_t first = 0; first < request.inputs.size(); first += group_size) {
    Request group = request;
    group.inputs = request.inputs.subspan(first, group_size);
    if (!request.claimed.empty()) group.claimed = request.claimed.subspan(first, group_size);
    group.first_rank = static_cast<int>(first);
    for (Named<Expected>& rank : reference(group)) answer.push_back(std::move(rank));
  }
  return answer;
}

}  // namespace twinrank::validate::references
