// Builds the replay's communicators from the process groups in each simulated rank's trace.

#include "cost/replay/communicators.h"

#include "cost/prices/deepep.h"

namespace twinrank::simulate {

Communicator::Communicator(const Topology& topology, const internal::GroupIdentity& identity)
    : members(identity.members), topology_(&topology), is_deepep_(is_deepep_group(identity)) {
  // Only the members below the topology's period are simulated, so only they have streams.
  for (int index = 0; index < members.size() && members[index] < topology.period(); ++index)
    streams.push_back(kNoStream);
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
      const auto [identity, index] = group.seen_from(rank);
      Communicator& communicator =
          communicators_.try_emplace(identity, topology, identity).first->second;
      communicator.streams[index] = clock.first_stream + group.stream;
      memberships_.push_back({&communicator, index});
    }
  }
}

}  // namespace twinrank::simulate
