#pragma once

// An approximation of a large uneven all-to-all, whose messages are too many to be a flow each. All
// its unfinished messages advance *in lockstep*: at one rate, which the most crowded link sets.
// Max-min sharing gives no message less than that rate, and gives more to those that avoid that
// link.
//
// The messages are put in classes of nearly equal size. A *phase* lasts from the end of one class
// to the end of the next, and is a single flow over all the links that are still in use, so it
// shares them with other traffic as usual. Only each link's load in each class is stored.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "cost/network/flows.h"
#include "cost/network/group_layout.h"
#include "cost/prices/nccl_sends.h"
#include "twinrank/core/internal/trace/split_sizes.h"

namespace twinrank::simulate {

/// The sends of an uneven all-to-all.
struct AllToAllSends {
  /// Calls `visit(sender, first receiver, end receiver, size in bytes)` for each run of equal
  /// messages. Empty messages, and those of a member to itself, are left out.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (int from = 0; from < std::ssize(rows); ++from) {
      for (const trace::SplitSizes::Run& run : rows[from]->runs()) {
        const auto size_bytes = static_cast<double>(run.rows * row_bytes);
        if (size_bytes == 0) continue;
        if (run.first < from) visit(from, run.first, std::min(run.end, from), size_bytes);
        if (run.end > from + 1) visit(from, std::max(run.first, from + 1), run.end, size_bytes);
      }
    }
  }
  /// How many messages those runs hold.
  std::int64_t message_count() const;

  const internal::Members* members = nullptr;
  /// For each member.
  std::vector<const trace::SplitSizes*> rows;
  std::int64_t row_bytes = 0;
};

class LockstepAllToAll {
 public:
  /// A member's largest message on NVLink, or on the network. Its other messages there end sooner.
  struct LastMessage {
    int member = 0;
    P2pMessage message;
  };

  struct Phase {
    /// Each message that outlasts the phase sends this much in it.
    double size_bytes = 0;
    /// The lowest cap of any unfinished message.
    double max_bytes_per_second = kUnlimited;
    /// The members' last messages that end with the phase.
    std::vector<LastMessage> last_messages;
  };

  /// There must be at least one message. `layout` is the group's, for the pattern `rings`.
  LockstepAllToAll(const AllToAllSends& sends, const Topology& topology, const GroupLayout& layout,
                   const Flows& flows);

  const std::vector<Phase>& phases() const { return phases_; }
  /// The links of a phase's flow. A link's share is about its number of unfinished messages.
  std::vector<LinkUse> path_of(std::size_t phase) const;
  const TierBytes& bytes() const { return bytes_; }

  /// No way of sharing the links can finish the messages sooner: the larger of the time that their
  /// busiest link needs, and the time that any one of them needs at its own cap.
  double lower_bound_seconds() const { return lower_bound_seconds_; }
  /// The time of all the phases, if nothing else uses their links.
  double idle_seconds() const { return idle_seconds_; }

 private:
  std::vector<Phase> phases_;
  std::vector<LinkId> links_;
  /// [phases, links]
  std::vector<float> shares_;
  TierBytes bytes_;
  double lower_bound_seconds_ = 0;
  double idle_seconds_ = 0;
};

}  // namespace twinrank::simulate
