#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "cost/network/group_layout.h"
#include "cost/replay/clocks.h"

namespace twinrank::simulate {

constexpr StreamId kNoStream = ~StreamId{0};

/// One process group in the replay. In a symmetric run, only the ranks below `Topology::period` are
/// simulated, and each other member is represented by the simulated member that behaves like it
/// (see folding.h).
class Communicator {
 public:
  Communicator(const Topology& topology, const internal::GroupIdentity& identity);

  /// The stream of a member, or of its representative. kNoStream if it never uses the group.
  StreamId stream_of(int index) const {
    return streams[index < std::ssize(streams) ? index : index % streams.size()];
  }
  /// Computed on first use, and then cached.
  const GroupLayout& layout(Pattern pattern);

  internal::Members members;
  /// One for each simulated member.
  std::vector<StreamId> streams;
  /// How many members have posted the next collective.
  int arrivals = 0;

 private:
  const Topology* topology_;
  bool is_deepep_;
  /// Indexed by Pattern.
  std::array<std::optional<GroupLayout>, 3> layouts_;
};

/// A communicator, and one rank's index among its members.
struct Membership {
  Communicator* communicator = nullptr;
  int index = 0;
};

/// Maps each simulated rank's groups to communicators. Ranks that share a program can be in
/// different communicators, such as each in its own tensor-parallel group.
class Communicators {
 public:
  Communicators(const Topology& topology, const Clocks& clocks);

  const Membership& of(int rank, std::uint32_t group) const {
    return memberships_[first_membership_[rank] + group];
  }

 private:
  std::map<internal::GroupIdentity, Communicator> communicators_;
  std::vector<Membership> memberships_;
  /// For each rank, where its groups start in `memberships_`.
  std::vector<std::uint32_t> first_membership_;
};

}  // namespace twinrank::simulate
