#pragma once

// Matches the communication steps that ranks post, and turns them into flows, which are transfers
// on the network's links. A step is a collective or an *exchange*: the sends and receives of one
// NCCL group call. When a step's flows have ended, Traffic tells Clocks when the step ends.

#include <boost/container/small_vector.hpp>
#include <map>
#include <optional>

#include "cost/network/flows.h"
#include "cost/prices/nccl_sends.h"
#include "cost/replay/communicators.h"
#include "cost/replay/lockstep.h"
#include "cost/replay/traffic_totals.h"

namespace twinrank::simulate {

class Traffic {
 public:
  /// `always_exact` gives each message of an uneven all-to-all a flow, however many there are.
  Traffic(const internal::TraceData& trace, const Topology& topology, Clocks& clocks, Flows& flows,
          EventQueue& events, bool always_exact);

  /// Posts the stream's next step. If it disagrees with its peers' steps, it is never matched, and
  /// so never ends.
  void post(StreamId stream);
  /// Handles the end of the flow that has this tag.
  void deliver(std::uint32_t tag);

  /// These prefetch the state that `post` and `deliver` will need.
  void prefetch_post(int rank, StreamId stream) const;
  void prefetch_delivery(std::uint32_t tag) const;

  const TrafficTotals& totals() const { return totals_; }
  /// Every step of the history that a transfer still refers to.
  std::vector<StepId*> causes_in_use();

 private:
  /// The step that a stream has posted.
  struct PostedStep {
    /// The step's group. It is kept from step to step, as a stream seldom changes groups.
    Membership group;
    /// The index of `group` among the rank's own groups, or all ones before the first step.
    std::uint32_t group_in_program = ~std::uint32_t{0};
    const trace::Exchange* exchange = nullptr;
    const trace::Message* messages = nullptr;
    const trace::Collective* collective = nullptr;
    /// How many of the step's messages have yet to arrive.
    std::uint32_t awaited = 0;
    /// The cause and the time of the latest arrival so far.
    StepId cause = 0;
    Picoseconds end{};
    /// A flag for each send, and then for each receive.
    boost::container::small_vector<bool, 8> matched;
  };

  /// What arrives when a flow ends.
  struct Delivery {
    StreamId from = 0, to = 0;
    /// How many messages the flow carries. 0 marks a whole collective, of which `from` is a member.
    std::uint32_t messages = 0;
    StepId cause = 0;
    Picoseconds start{};
    /// The size is the mean of the flow's messages.
    P2pMessage mean_message;
    double collective_latency_seconds = 0;
  };

  /// An uneven all-to-all that runs in lockstep. One phase at a time is a flow.
  struct RunningLockstep {
    LockstepAllToAll all_to_all;
    Communicator* group = nullptr;
    Picoseconds start{};
    StepId cause = 0;
    std::size_t phase = 0;
  };

  void post_exchange(StreamId stream);
  void match(Communicator& group, int sender, int receiver, StepId cause);
  void post_collective(StreamId stream);
  double size_bytes_of(const trace::Collective& collective, int members) const;
  bool is_even(const Communicator& group) const;
  bool members_agree(const Communicator& group) const;
  void start_even_collective(StreamId last, StepId cause);
  void start_uneven_all_to_all(Communicator& group, StepId cause);
  std::optional<LockstepAllToAll> lockstep_for(const AllToAllSends& sends,
                                               Communicator& group) const;
  void send_each_message(const AllToAllSends& sends, Communicator& group, StepId cause);
  void start_lockstep(RunningLockstep lockstep);
  void start_phase(std::uint32_t tag);
  void end_phase(std::uint32_t tag);

  bool crosses_network(const Communicator& group, int sender, int receiver) const;
  void send(Communicator& group, int sender, int receiver, double size_bytes, Delivery delivery);
  void start_flow(std::span<const LinkUse> path, double size_bytes, double most_bytes_per_second,
                  const Delivery& delivery);
  std::uint32_t take_tag();
  void complete(const Delivery& delivery);
  void arrive(StreamId stream, std::uint32_t messages, Picoseconds time, StepId cause);

  /// The size of each of the trace's types.
  std::vector<std::int64_t> type_bytes_;
  const Topology* topology_;
  Clocks* clocks_;
  Flows* flows_;
  EventQueue* events_;
  bool always_exact_;
  Communicators communicators_;
  /// By StreamId.
  LargeVector<PostedStep> posted_;
  /// By the flow's tag. Tags are reused once their flows have ended.
  LargeVector<Delivery> deliveries_;
  std::vector<std::uint32_t> free_deliveries_;
  /// By the tag that their phases use.
  std::map<std::uint32_t, RunningLockstep> locksteps_;

  TrafficTotals totals_;
};

}  // namespace twinrank::simulate
