#pragma once

#include <boost/container/small_vector.hpp>
#include <vector>

#include "twinrank/core/internal/executor.h"

namespace twinrank::internal {

/// Where a group's members meet. A group uses one stream a rank, so each member has at most one
/// step posted at a time.
struct Communicator {
  struct Seat {
    const Step* posted = nullptr;
    /// For an exchange: which of its messages have been matched, and how many have not.
    boost::container::small_vector<bool, 4> sent;
    boost::container::small_vector<bool, 4> received;
    int unmatched = 0;
  };

  const GroupIdentity* identity = nullptr;
  std::vector<Seat> seats;
  /// How many members wait in a collective.
  int arrivals = 0;
};

}  // namespace twinrank::internal
