#pragma once

#include <boost/container/small_vector.hpp>
#include <vector>

#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

/// The rendezvous point of one process group. A member posts a communication step (one queued call)
/// here once the step is ready to run, and the step stays until the peers have posted theirs. A
/// group uses one stream on each rank, so a member has at most one step posted at a time, and one
/// slot for each member is enough.
struct Communicator {
  struct Slot {
    /// The step with which the member waits for its peers, or null.
    const Step* posted = nullptr;
    /// For an exchange (grouped sends and receives): which of its messages have been matched, and
    /// how many have not.
    boost::container::small_vector<bool, 4> sent;
    boost::container::small_vector<bool, 4> received;
    int unmatched = 0;
  };

  const GroupIdentity* identity = nullptr;
  /// By index in the group.
  std::vector<Slot> slots;
  /// How many members have posted the next collective.
  int arrivals = 0;
};

}  // namespace twinrank::internal
