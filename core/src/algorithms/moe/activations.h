#pragma once

#include <memory>
#include <optional>

#include "algorithms/moe/dispatcher.h"
#include "algorithms/moe/experts.h"

namespace twinrank::internal {

/// The parts of one forward pass, each of which holds what its own backward pass needs.
struct MoeActivations {
  Tensor tokens;
  Routing routing;
  std::unique_ptr<const moe::Dispatcher> dispatcher;
  moe::Experts experts;
  std::optional<moe::Experts> shared_expert;
};

}  // namespace twinrank::internal
