#include "catalogue/generators/case_builder.h"

#include <vector>

namespace twinrank::validate::generators {

CaseBuilder::CaseBuilder(Choices& choices)
    : choices_(&choices), problem_{.inputs = std::vector<Arrays>(choices.world_size())} {
  // The data-parallel size is any divisor of the world size. 1 is listed three times, so that large
  // groups are tried often.
  std::vector<int> sizes = {1, 1, 1};
  for (int size = 2; size <= world_size(); ++size) {
    if (world_size() % size == 0) sizes.push_back(size);
  }
  const int dp = sizes[choices.below("dp", std::ssize(sizes))];
  group_size_ = world_size() / dp;
  set("dp", dp);
}

void CaseBuilder::add(int rank, const std::string& name, const TensorType& type, double spread) {
  problem_.inputs[rank].insert_or_assign(name, choices_->values(name, rank, type, spread));
}

void CaseBuilder::add_to_all(const std::string& name, const TensorType& type, double spread) {
  for (int rank = 0; rank < world_size(); ++rank) add(rank, name, type, spread);
}

}  // namespace twinrank::validate::generators
