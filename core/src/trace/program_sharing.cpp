// Decides which ranks of a script share a program. A shared program lists its lowest rank's groups,
// and every other rank's follow from them, either along a mesh axis or by translation.

#include "trace/program_sharing.h"

#include <algorithm>
#include <ranges>

#include "twinrank/core/internal/format.h"

namespace twinrank::trace {
namespace {

/// Whether `rank` gets `own` if it shares the program that has `shared`.
bool gives_group(const Group& shared, int rank, const Group& own) {
  const auto [identity, index] = shared.seen_from(rank);
  return identity.members == own.identity.members && index == own.index;
}

bool are_counterparts(const RecordedRank& rank, Index own_position,
                      const RecordedRank& representative, Index shared_position) {
  const Group& own = rank.program.groups[own_position];
  Group shared = representative.program.groups[shared_position];
  if (rank.shared_names[own_position] != representative.shared_names[shared_position]) return false;
  if (gives_group(shared, rank.program.first_rank, own)) return true;
  shared.is_translated = true;
  return gives_group(shared, rank.program.first_rank, own);
}

bool is_same_call(const Program& own, const Step& own_step, const Program& shared,
                  const Step& shared_step) {
  if (own_step.kind != shared_step.kind) return false;
  if (own_step.kind == Step::Kind::exchange) {
    const Exchange& a = own.exchanges[own_step.detail];
    const Exchange& b = shared.exchanges[shared_step.detail];
    return a.peers == b.peers && std::ranges::equal(own.sends_of(a), shared.sends_of(b)) &&
           std::ranges::equal(own.receives_of(a), shared.receives_of(b));
  }
  Collective a = own.collectives[own_step.detail];
  const Collective& b = shared.collectives[shared_step.detail];
  // Uneven split sizes are right only for one index in the group.
  if (!a.is_even() && own.groups[a.group].index != shared.groups[b.group].index) return false;
  a.group = b.group;
  return a == b;
}

/// Two members of one group can share a program only if the group is a mesh axis. So two stages in
/// the middle of a pipeline, which do the same, may still need a program each.
bool can_join(const Program& own, const Program& shared, const std::vector<int>& owners) {
  return std::ranges::equal(
      shared.groups, own.groups, [&](const Group& theirs, const Group& group) {
        const internal::Members& members = group.identity.members;
        return gives_group(theirs, own.first_rank, group) ||
               std::ranges::none_of(std::views::iota(0, members.size()), [&](int index) {
                 return members[index] < own.first_rank &&
                        owners[members[index]] == shared.first_rank;
               });
      });
}

/// Gives a representative's rank to each later one that does the same.
void merge_equal_programs(const std::map<int, RecordedRank>& ranks, std::vector<int>& owners) {
  // A pipeline's stages come in runs or in cycles, so an equal program is among the latest few.
  constexpr std::size_t kMostCandidates = 64;
  std::vector<int> distinct;
  for (int rank = 0; rank < std::ssize(owners); ++rank) {
    if (owners[rank] != rank) {
      owners[rank] = owners[owners[rank]];
      continue;
    }
    const auto latest = distinct | std::views::reverse | std::views::take(kMostCandidates);
    const auto equal = std::ranges::find_if(latest, [&](int earlier) {
      return do_the_same(ranks.at(rank), ranks.at(earlier)) &&
             can_join(ranks.at(rank).program, ranks.at(earlier).program, owners);
    });
    if (equal == latest.end()) {
      distinct.push_back(rank);
    } else {
      owners[rank] = *equal;
    }
  }
}

/// A group with no second member of the same program has one role in it for all who share that.
void choose_translated_groups(Program& program, const std::vector<int>& owners) {
  for (Group& group : program.groups) {
    const internal::Members& members = group.identity.members;
    group.is_translated = std::ranges::none_of(std::views::iota(0, members.size()), [&](int index) {
      return index != group.index && owners[members[index]] == program.first_rank;
    });
  }
}

/// The programs that were merged into another, which does not give their ranks their own groups.
std::vector<int> wrongly_merged(const std::map<int, RecordedRank>& ranks,
                                const std::vector<int>& representatives,
                                const std::vector<int>& owners) {
  std::vector<int> wrong;
  for (const auto& [rank, recorded] : ranks) {
    if (representatives[rank] != rank || owners[rank] == rank) continue;
    const auto gives_own = [&](const Group& shared, const Group& own) {
      return gives_group(shared, rank, own);
    };
    if (!std::ranges::equal(ranks.at(owners[rank]).program.groups, recorded.program.groups,
                            gives_own)) {
      wrong.push_back(rank);
    }
  }
  return wrong;
}

void require_groups_fit(const Program& program, int rank, int world_size) {
  for (const Group& group : program.groups) {
    if (group.fits(rank, world_size)) continue;
    internal::refuse(
        "rank {} cannot stand for rank {}, since its group {} is not an axis of a mesh; run every "
        "rank, with --ranks all",
        program.first_rank, rank, internal::in_quotes(group.identity.name));
  }
}

}  // namespace

bool communicate_alike(const RecordedRank& rank, const RecordedRank& representative) {
  const Program& own = rank.program;
  const Program& shared = representative.program;
  return std::ranges::equal(
      own.steps | std::views::filter(&Step::communicates),
      shared.steps | std::views::filter(&Step::communicates), [&](const Step& a, const Step& b) {
        return is_same_call(own, a, shared, b) &&
               are_counterparts(rank, own.group_of(a), representative, shared.group_of(b));
      });
}

bool do_the_same(const RecordedRank& rank, const RecordedRank& representative) {
  const Program& a = rank.program;
  const Program& b = representative.program;
  return a.streams == b.streams && a.steps == b.steps && a.waits == b.waits &&
         a.allocations == b.allocations && a.uses == b.uses &&
         communicate_alike(rank, representative);
}

SharedPrograms share_programs(std::map<int, RecordedRank> ranks, std::vector<int> representatives) {
  const auto world_size = static_cast<int>(representatives.size());
  // For each rank, the one whose program it gets.
  std::vector<int> owners = representatives;
  merge_equal_programs(ranks, owners);
  // Splitting a program off can change what is translated in the one that it leaves.
  for (bool has_split = true; has_split;) {
    for (auto& [rank, recorded] : ranks) {
      if (owners[rank] == rank) choose_translated_groups(recorded.program, owners);
    }
    const std::vector<int> wrong = wrongly_merged(ranks, representatives, owners);
    for (int rank = 0; rank < world_size; ++rank) {
      if (std::ranges::binary_search(wrong, representatives[rank]))
        owners[rank] = representatives[rank];
    }
    has_split = !wrong.empty();
  }
  SharedPrograms shared;
  for (int rank = 0; rank < world_size; ++rank) {
    if (owners[rank] != rank) {
      shared.program_of_rank.push_back(shared.program_of_rank[owners[rank]]);
      require_groups_fit(shared.programs[shared.program_of_rank.back()], rank, world_size);
      continue;
    }
    RecordedRank& recorded = ranks.at(rank);
    for (std::size_t group = 0; group < recorded.shared_names.size(); ++group) {
      recorded.program.groups[group].identity.name = recorded.shared_names[group];
    }
    shared.program_of_rank.push_back(static_cast<int>(shared.programs.size()));
    shared.programs.push_back(std::move(recorded.program));
  }
  return shared;
}

}  // namespace twinrank::trace
