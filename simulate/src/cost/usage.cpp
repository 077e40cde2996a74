// Compares the collectives that a prediction used with those that the cluster was calibrated on.

#include "cost/usage.h"

#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

/// Below this size a collective's time is all latency, so a measurement at this size also covers
/// smaller messages.
constexpr double kLatencyBoundBytes = 4096;

/// Adds a line if `used` has more nodes than were measured, and a line if it has smaller messages.
void add_extrapolations(const std::string& label, const Coverage& used, const Coverage& measured,
                        std::vector<std::string>& extrapolations) {
  if (used.most_nodes > measured.most_nodes) {
    extrapolations.push_back(fmt::format("{} on {} nodes: measured on up to {}", label,
                                         used.most_nodes, measured.most_nodes));
  }
  if (std::max(used.least_bytes, kLatencyBoundBytes) < measured.least_bytes) {
    extrapolations.push_back(fmt::format("{} of {}: measured from {}", label,
                                         internal::byte_size(used.least_bytes),
                                         internal::byte_size(measured.least_bytes)));
  }
}

}  // namespace

void Usage::note(const Usage& other) {
  for (std::size_t tier = 0; tier < seen_.size(); ++tier) {
    for (std::size_t kind = 0; kind < kCollectives; ++kind) {
      if (other.seen_[tier][kind].most_nodes > 0) widen(seen_[tier][kind], other.seen_[tier][kind]);
    }
  }
}

std::vector<std::string> Usage::extrapolations(const Cluster& cluster) const {
  std::vector<std::string> extrapolations;
  for (std::size_t tier = 0; tier < seen_.size(); ++tier) {
    const Named<Coverage>& measured =
        tier == 0 ? cluster.measured_on_nvlink : cluster.measured_on_network;
    for (std::size_t kind = 0; kind < kCollectives; ++kind) {
      if (seen_[tier][kind].most_nodes == 0) continue;
      const std::string_view name = to_string(static_cast<Collective>(kind));
      const std::string label =
          fmt::format("{} over {}", name, tier == 0 ? internal::port_name(cluster) : "the network");
      if (const auto known = measured.find(name); known != measured.end()) {
        add_extrapolations(label, seen_[tier][kind], known->second, extrapolations);
      } else {
        extrapolations.push_back(label + ": not measured");
      }
    }
  }
  return extrapolations;
}

void Usage::add_to(Cluster& cluster, bool network_tier) const {
  Named<Coverage>& measured =
      network_tier ? cluster.measured_on_network : cluster.measured_on_nvlink;
  for (std::size_t kind = 0; kind < kCollectives; ++kind) {
    const Coverage& seen = seen_[network_tier ? 1 : 0][kind];
    if (seen.most_nodes > 0)
      widen(measured[std::string(to_string(static_cast<Collective>(kind)))], seen);
  }
}

}  // namespace twinrank::simulate
