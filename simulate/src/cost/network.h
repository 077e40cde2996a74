#pragma once

#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::simulate {

struct TierBytes {
  double nvlink = 0;
  double network = 0;

  TierBytes& operator+=(const TierBytes& other) {
    nvlink += other.nvlink;
    network += other.network;
    return *this;
  }
};

/// What one step puts on its rank's links.
struct PortLoad {
  TierBytes sent;
  TierBytes received;
};

struct CollectiveCost {
  /// For each member, from the moment that the last one arrives.
  std::vector<double> seconds;
  TierBytes traffic;
};

/// Two tiers, in each of which every GPU has its own link in each direction. The messages of one
/// step share those links; the switches between them never limit anything.
class Network {
 public:
  explicit Network(const Cluster& cluster) : cluster_(&cluster) {}

  /// The bytes, on the tier that joins the two ranks. On none if they are the same rank.
  TierBytes route(int from_rank, int to_rank, std::int64_t size_bytes) const;
  PortLoad load_of(const internal::Step& exchange) const;
  /// Until a message arrives, along with all the others that share a link with it.
  double message_seconds(int from_rank, int to_rank, const PortLoad& sender,
                         const PortLoad& receiver) const;
  CollectiveCost cost_of(const internal::Meeting& meeting) const;

 private:
  int domain_of(int rank) const { return rank / cluster_->gpus_per_nvlink_domain; }

  /// For collectives that keep every link of a ring busy with `sent_bytes`.
  CollectiveCost ring_cost(const internal::Meeting& meeting, double sent_bytes, int passes) const;
  CollectiveCost cost(const op::AllGather& first, const internal::Meeting& meeting) const;
  CollectiveCost cost(const op::AllReduce& first, const internal::Meeting& meeting) const;
  CollectiveCost cost(const op::ReduceScatter& first, const internal::Meeting& meeting) const;
  CollectiveCost cost(const op::Broadcast& first, const internal::Meeting& meeting) const;
  CollectiveCost cost(const op::AllToAll& first, const internal::Meeting& meeting) const;

  const Cluster* cluster_;
};

}  // namespace twinrank::simulate
