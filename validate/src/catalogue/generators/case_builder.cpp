// Starts a random test problem by choosing its data-parallel size, and fills in random inputs.
// `scale` is the standard deviation of a floating input, or the largest value of an integer input.

#include "catalogue/generators/case_builder.h"

#include <vector>

namespace twinrank::validate::generators {

CaseBuilder::CaseBuilder(Choices& choices)
    : choices_(&choices), problem_{.inputs = std::vector<Arrays>(choices.world_size())} {
  // The data-parallel size is any divisor of the world size. 1 is listed three times, so that often
  // the whole world is one replica and the algorithm itself communicates among many ranks.
  std::vector<int> sizes = {1, 1, 1};
  for (int size = 2; size <= world_size(); ++size) {
    if (world_size() % size == 0) sizes.push_back(size);
  }
  const int dp = sizes[choices.below("dp", std::ssize(sizes))];
  group_size_ = world_size() / dp;
  set("dp", dp);
}

void CaseBuilder::add(int rank, const std::string& name, const TensorType& type, double scale) {
  problem_.inputs[rank].insert_or_assign(name, choices_->values(name, rank, type, scale));
}

void CaseBuilder::add_to_all(const std::string& name, const TensorType& type, double scale) {
  for (int rank = 0; rank < world_size(); ++rank) add(rank, name, type, scale);
}

}  // namespace twinrank::validate::generators
