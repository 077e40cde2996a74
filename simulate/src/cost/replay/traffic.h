#pragma once

// Matches the communication that ranks post, and turns it into flows.

#include <boost/container/small_vector.hpp>
#include <map>
#include <string>

#include "cost/network/flows.h"
#include "cost/prices/nccl.h"
#include "cost/replay/communicators.h"
#include "cost/usage.h"

namespace twinrank::simulate {

class Traffic {
 public:
  Traffic(const Topology& topology, Clocks& clocks, Flows& flows, EventQueue& events);

  /// A step that disagrees with its peers' is never matched, and so never ends.
  void post(StreamId stream);
  /// For the tag of a flow that has ended.
  void deliver(std::uint32_t tag);

  /// These ask memory for what `post` and `deliver` will need.
  void prefetch_post(int rank, StreamId stream) const;
  void prefetch_delivery(std::uint32_t tag) const;

  /// Of the ranks that have clocks.
  const TierBytes& bytes() const { return bytes_; }
  const Usage& usage() const { return usage_; }
  /// By label, for collectives.
  const std::map<std::uint32_t, std::string>& methods() const { return methods_; }

 private:
  /// The step that a stream has posted.
  struct Port {
    /// Of its last step, which is mostly that of its next.
    Membership group;
    std::uint32_t group_in_program = ~std::uint32_t{0};
    const RecordedExchange* exchange = nullptr;
    const RecordedMessage* messages = nullptr;
    const RecordedCollective* collective = nullptr;
    /// Messages that have yet to arrive.
    std::uint32_t awaited = 0;
    StepId cause = 0;
    Picoseconds end{};
    boost::container::small_vector<bool, 8> matched;
  };

  /// What a flow's end brings about.
  struct Delivery {
    StreamId from = 0, to = 0;
    /// 0 for a whole collective, which `from` has a part in.
    std::uint32_t messages = 0;
    StepId cause = 0;
    Picoseconds start{};
    Posting posting;
    double collective_latency_seconds = 0;
  };

  void post_exchange(StreamId stream);
  void match(Communicator& group, int sender, int receiver, StepId cause);
  void post_collective(StreamId stream);
  bool is_even(const Communicator& group) const;
  bool members_agree(const Communicator& group) const;
  void start_even_collective(StreamId last, StepId cause);
  void start_uneven_all_to_all(Communicator& group, StepId cause);

  bool crosses_network(const Communicator& group, int sender, int receiver) const;
  void send(Communicator& group, int sender, int receiver, double size_bytes, Delivery delivery);
  void start_flow(std::span<const LinkUse> path, double size_bytes, double most_bytes_per_second,
                  const Delivery& delivery);
  void complete(const Delivery& delivery);
  void arrive(StreamId stream, std::uint32_t messages, Picoseconds time, StepId cause);

  const Topology* topology_;
  Clocks* clocks_;
  Flows* flows_;
  EventQueue* events_;
  Communicators communicators_;
  LargeVector<Port> ports_;
  LargeVector<Delivery> deliveries_;
  std::vector<std::uint32_t> free_deliveries_;

  TierBytes bytes_;
  Usage usage_;
  std::map<std::uint32_t, std::string> methods_;
};

}  // namespace twinrank::simulate
