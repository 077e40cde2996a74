#include <vector>

#include "draws/draws.h"

namespace twinrank::validate::draws {

Draft::Draft(Choices& choices)
    : choices_(&choices), problem_{.inputs = std::vector<Arrays>(choices.world_size())} {
  // Mostly one copy, so that large groups are tried.
  std::vector<int> copies = {1, 1, 1};
  for (int count = 2; count <= world_size(); ++count) {
    if (world_size() % count == 0) copies.push_back(count);
  }
  const int dp = copies[choices.below("dp", std::ssize(copies))];
  ranks_ = world_size() / dp;
  set("dp", dp);
}

void Draft::add(int rank, const std::string& name, const TensorType& type, double spread) {
  problem_.inputs[rank].insert_or_assign(name, choices_->values(name, rank, type, spread));
}

void Draft::add_to_all(const std::string& name, const TensorType& type, double spread) {
  for (int rank = 0; rank < world_size(); ++rank) add(rank, name, type, spread);
}

}  // namespace twinrank::validate::draws
