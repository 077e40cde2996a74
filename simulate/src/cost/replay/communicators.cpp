// Builds the replay's communicators from the process groups in each simulated rank's trace.

#include "cost/replay/communicators.h"

#include "cost/prices/deepep.h"

namespace twinrank::simulate {

Communicator::Communicator(const Topology& topology, const internal::GroupIdentity& identity)
    : members(identity.members),
      streams(count_simulated(topology.symmetry(), members), kNoStream),
      topology_(&topology),
      is_deepep_(is_deepep_group(identity)),
      per_block_(members.size()),
      simulated_per_block_(members.size()) {
  if (std::ssize(streams) == members.size()) return;
  per_block_ = topology.symmetry().block / members.axis().stride;
  simulated_per_block_ = topology.symmetry().period / members.axis().stride;
}

const GroupLayout& Communicator::layout(Pattern pattern) {
  std::optional<GroupLayout>& known = layouts_.at(static_cast<std::size_t>(pattern));
  if (!known) known.emplace(*topology_, members, pattern).is_deepep = is_deepep_;
  return *known;
}

Communicators::Communicators(const Topology& topology, const Clocks& clocks) {
  for (int rank = 0; rank < std::ssize(clocks.ranks()); ++rank) {
    const Clocks::Rank& clock = clocks.ranks()[rank];
    first_membership_.push_back(memberships_.size());
    for (const trace::Group& group : clock.program->groups) {
      const auto [identity, index] = group.seen_from(topology.symmetry().rank_of(rank));
      Communicator& communicator =
          communicators_.try_emplace(identity, topology, identity).first->second;
      communicator.streams[communicator.position_of(index)] = clock.first_stream + group.stream;
      memberships_.push_back({&communicator, index});
    }
  }
}

}  // namespace twinrank::simulate
