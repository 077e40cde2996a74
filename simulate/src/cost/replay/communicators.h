#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "cost/network/group_layout.h"
#include "cost/replay/clocks.h"

namespace twinrank::simulate {

/// One process group in the replay. In a symmetric run, only some ranks are simulated, and each
/// other member is represented by the simulated member that behaves like it (see folding.h).
class Communicator {
 public:
  Communicator(const Topology& topology, const internal::GroupIdentity& identity);

  /// Where a member, or its representative, is in `streams`.
  int position_of(int index) const {
    if (index < simulated_per_block_) return index;
    return (index / per_block_ * simulated_per_block_) + (index % simulated_per_block_);
  }
  /// kNoStream if the member never uses the group.
  StreamId stream_of(int index) const { return streams[position_of(index)]; }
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
  /// If some members are not simulated: how many lie in each block, and how many of those are.
  int per_block_;
  int simulated_per_block_;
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
