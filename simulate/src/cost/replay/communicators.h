#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "cost/network/group_layout.h"
#include "cost/replay/clocks.h"

namespace twinrank::simulate {

constexpr StreamId kNoStream = ~StreamId{0};

/// One group, as far as its members have clocks. The others are like those that do.
class Communicator {
 public:
  Communicator(const Topology& topology, internal::Members ranks);

  /// The stream of a member or of its like, which is kNoStream if it never uses the group.
  StreamId stream_of(int index) const {
    return streams[index < std::ssize(streams) ? index : index % streams.size()];
  }
  const GroupLayout& layout(Pattern pattern);

  internal::Members members;
  std::vector<StreamId> streams;
  /// How many wait in a collective.
  int arrivals = 0;

 private:
  const Topology* topology_;
  std::array<std::optional<GroupLayout>, 3> layouts_;
};

struct Membership {
  Communicator* communicator = nullptr;
  int index = 0;
};

/// Finds the group that each rank means by each of its program's.
class Communicators {
 public:
  Communicators(const Topology& topology, const Clocks& clocks);

  const Membership& of(int rank, std::uint32_t group) const {
    return memberships_[first_membership_[rank] + group];
  }

 private:
  std::map<internal::GroupIdentity, Communicator> communicators_;
  std::vector<Membership> memberships_;
  std::vector<std::uint32_t> first_membership_;
};

}  // namespace twinrank::simulate
