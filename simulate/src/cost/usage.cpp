#include "cost/usage.h"

#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

/// Below it, time does not depend on size.
constexpr double kLatencyBoundBytes = 4096;

void add_gaps(const std::string& what, const Coverage& used, const Coverage& measured,
              std::vector<std::string>& gaps) {
  if (used.most_nodes > measured.most_nodes) {
    gaps.push_back(fmt::format("{} on {} nodes: measured on up to {}", what, used.most_nodes,
                               measured.most_nodes));
  }
  if (std::max(used.least_bytes, kLatencyBoundBytes) < measured.least_bytes) {
    gaps.push_back(fmt::format("{} of {}: measured from {}", what,
                               internal::byte_size(used.least_bytes),
                               internal::byte_size(measured.least_bytes)));
  }
}

}  // namespace

std::vector<std::string> Usage::beyond(const Cluster& cluster) const {
  std::vector<std::string> gaps;
  for (std::size_t tier = 0; tier < seen_.size(); ++tier) {
    const Named<Coverage>& measured =
        tier == 0 ? cluster.measured_on_nvlink : cluster.measured_on_network;
    for (std::size_t kind = 0; kind < kCollectives; ++kind) {
      if (seen_[tier][kind].most_nodes == 0) continue;
      const std::string_view name = to_string(static_cast<Collective>(kind));
      const std::string what =
          fmt::format("{} over {}", name, tier == 0 ? "NVLink" : "the network");
      if (const auto known = measured.find(name); known != measured.end()) {
        add_gaps(what, seen_[tier][kind], known->second, gaps);
      } else {
        gaps.push_back(what + ": not measured");
      }
    }
  }
  return gaps;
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
