// Sums the messages of a large uneven all-to-all by link and by class of size, and derives the
// phases in which they advance (see lockstep.h).

#include "cost/replay/lockstep.h"

#include <algorithm>
#include <array>
#include <bit>

namespace twinrank::simulate {
namespace {

/// The classes of size that have a message, numbered from the smallest. There are 16 for each
/// doubling of the size, so a class's sizes differ by at most a sixteenth.
class SizeClasses {
 public:
  explicit SizeClasses(const AllToAllSends& sends) {
    std::vector<double> largest_by_key(kKeys);
    sends.for_each_run([&](int /*from*/, int /*first*/, int /*end*/, double size_bytes) {
      double& largest = largest_by_key[key_of(size_bytes)];
      largest = std::max(largest, size_bytes);
    });
    for (std::size_t key = 0; key < kKeys; ++key) {
      if (largest_by_key[key] == 0) continue;
      index_by_key_[key] = largest_bytes_.size();
      largest_bytes_.push_back(largest_by_key[key]);
    }
  }

  std::size_t count() const { return largest_bytes_.size(); }
  std::size_t index_of(double size_bytes) const { return index_by_key_[key_of(size_bytes)]; }
  /// The size of the class's largest message, and that of the class before it.
  double largest_bytes(std::size_t index) const { return largest_bytes_[index]; }
  double earlier_bytes(std::size_t index) const {
    return index == 0 ? 0 : largest_bytes_[index - 1];
  }

 private:
  static constexpr int kFractionBits = 4;
  static constexpr std::size_t kKeys = 64 << kFractionBits;

  /// The exponent and the leading bits of the fraction, for a size from 1 to 2^63.
  static std::size_t key_of(double size_bytes) {
    constexpr int kDroppedBits = 52 - kFractionBits;
    return (std::bit_cast<std::uint64_t>(size_bytes) - std::bit_cast<std::uint64_t>(1.0)) >>
           kDroppedBits;
  }

  std::vector<std::size_t> index_by_key_ = std::vector<std::size_t>(kKeys);
  std::vector<double> largest_bytes_;
};

/// The messages of one class on one link.
struct ClassLoad {
  double messages = 0;
  double size_bytes = 0;
};

/// The size of the largest message on NVLink, and of that on the network.
using LargestByTier = std::array<double, 2>;

/// Routes every message, and keeps only sums.
class MessageSums {
 public:
  MessageSums(const AllToAllSends& sends, const Topology& topology, const SizeClasses& classes,
              std::size_t all_links)
      : loads(classes.count()),
        largest_by_class(classes.count()),
        largest_by_member(sends.rows.size()),
        index_by_link_(all_links, kUnused) {
    const internal::Members& members = *sends.members;
    sends.for_each_run([&](int from, int first, int end, double size_bytes) {
      const std::size_t size_class = classes.index_of(size_bytes);
      for (int to = first; to < end; ++to) {
        const Route route = topology.route(members[from], members[to]);
        bytes.add(route.tiers, size_bytes);
        for (const LinkUse& use : route.path()) add(loads[size_class], use.link, size_bytes);
        const std::size_t tier = route.tiers.network > 0 ? 1 : 0;
        for (LargestByTier* largest :
             {&largest_by_class[size_class], &largest_by_member[from], &largest_by_member[to]}) {
          (*largest)[tier] = std::max((*largest)[tier], size_bytes);
        }
      }
    });
    for (std::vector<ClassLoad>& of_class : loads) of_class.resize(links.size());
  }

  /// The links that carry a message, and their loads as [classes][links].
  std::vector<LinkId> links;
  std::vector<std::vector<ClassLoad>> loads;
  std::vector<LargestByTier> largest_by_class;
  /// Among the messages that the member sends or receives.
  std::vector<LargestByTier> largest_by_member;
  TierBytes bytes;

 private:
  static constexpr std::uint32_t kUnused = ~std::uint32_t{0};

  void add(std::vector<ClassLoad>& of_class, LinkId link, double size_bytes) {
    std::uint32_t& index = index_by_link_[link];
    if (index >= of_class.size()) [[unlikely]] {
      if (index == kUnused) {
        index = links.size();
        links.push_back(link);
      }
      of_class.resize(links.size());
    }
    of_class[index].messages += 1;
    of_class[index].size_bytes += size_bytes;
  }

  std::vector<std::uint32_t> index_by_link_;
};

/// The bytes that each link carries in each phase, for each byte of the phase, as [phases, links].
/// A message of a later class sends the whole of the phase, and one of the phase's own class sends
/// what it has left.
std::vector<float> shares_of(const MessageSums& sums, const SizeClasses& classes) {
  const std::size_t links = sums.links.size();
  std::vector<float> shares(classes.count() * links);
  std::vector<double> later_messages(links);
  for (std::size_t phase = classes.count(); phase-- > 0;) {
    const double sent_bytes = classes.earlier_bytes(phase);
    const double phase_bytes = classes.largest_bytes(phase) - sent_bytes;
    for (std::size_t link = 0; link < links; ++link) {
      const ClassLoad& load = sums.loads[phase][link];
      const double left_bytes = std::max(load.size_bytes - (load.messages * sent_bytes), 0.0);
      shares[(phase * links) + link] =
          static_cast<float>(later_messages[link] + (left_bytes / phase_bytes));
      later_messages[link] += load.messages;
    }
  }
  return shares;
}

double busiest_link_seconds(const MessageSums& sums, const FlowGraph& graph) {
  std::vector<double> seconds(sums.links.size());
  for (const std::vector<ClassLoad>& of_class : sums.loads) {
    for (std::size_t link = 0; link < seconds.size(); ++link) {
      seconds[link] += of_class[link].size_bytes / graph.links[sums.links[link]].bytes_per_second;
    }
  }
  return std::ranges::max(seconds);
}

/// The largest message of each tier that has any, in an all-to-all of `members` ranks.
std::vector<P2pMessage> messages_of(const LargestByTier& largest, int members) {
  std::vector<P2pMessage> messages;
  for (const bool crosses_network : {false, true}) {
    const double size_bytes = largest.at(crosses_network ? 1 : 0);
    if (size_bytes == 0) continue;
    messages.push_back(
        {.size_bytes = size_bytes, .crosses_network = crosses_network, .peers = members - 1});
  }
  return messages;
}

}  // namespace

std::int64_t AllToAllSends::message_count() const {
  std::int64_t count = 0;
  for_each_run(
      [&](int /*from*/, int first, int end, double /*size_bytes*/) { count += end - first; });
  return count;
}

LockstepAllToAll::LockstepAllToAll(const AllToAllSends& sends, const Topology& topology,
                                   const GroupLayout& layout, const Flows& flows) {
  const int members = sends.members->size();
  const SizeClasses classes(sends);
  const MessageSums sums(sends, topology, classes, flows.graph().links.size());
  links_ = sums.links;
  shares_ = shares_of(sums, classes);
  bytes_ = sums.bytes;
  lower_bound_seconds_ = busiest_link_seconds(sums, flows.graph());

  phases_.resize(classes.count());
  double lowest_cap = kUnlimited;
  for (std::size_t index = classes.count(); index-- > 0;) {
    for (const P2pMessage& message : messages_of(sums.largest_by_class[index], members)) {
      const double cap = send_bytes_per_second(topology.cluster(), layout, message);
      lowest_cap = std::min(lowest_cap, cap);
      lower_bound_seconds_ = std::max(lower_bound_seconds_, message.size_bytes / cap);
    }
    const double size_bytes = classes.largest_bytes(index) - classes.earlier_bytes(index);
    phases_[index] = {size_bytes, lowest_cap};
    idle_seconds_ += size_bytes / flows.lone_bytes_per_second(path_of(index), lowest_cap);
  }
  for (int member = 0; member < members; ++member) {
    for (const P2pMessage& message : messages_of(sums.largest_by_member[member], members)) {
      phases_[classes.index_of(message.size_bytes)].last_messages.push_back({member, message});
    }
  }
}

std::vector<LinkUse> LockstepAllToAll::path_of(std::size_t phase) const {
  std::vector<LinkUse> path;
  for (std::size_t link = 0; link < links_.size(); ++link) {
    const float share = shares_[(phase * links_.size()) + link];
    if (share > 0) path.push_back({links_[link], share});
  }
  return path;
}

}  // namespace twinrank::simulate
