// Compacts the history of ended steps (see history.h). The causes form a tree whose root is the
// start of time. Only the entries that are still in use, and the forks between them, are kept.

#include "cost/replay/history.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace twinrank::simulate {
namespace {

/// The fewest steps between two compactions. They take 1 MiB, and so stay in the cache.
constexpr std::size_t kLeastStepsBetweenCompactions = 1 << 16;
/// An entry that is the cause of two others, or that is itself in use, is kept.
constexpr std::uint8_t kUsesToBeKept = 2;

/// Adds up charges by call site, in a time that does not depend on the number of call sites.
class ChargeSum {
 public:
  explicit ChargeSum(std::size_t call_sites) : by_site_(call_sites) {}

  void add(const Charge& charge) {
    Charge& sum = by_site_[charge.call_site];
    if (sum.steps == 0) used_sites_.push_back(charge.call_site);
    sum = {charge.call_site, sum.steps + charge.steps, sum.time + charge.time};
  }

  /// Appends the sums to `charges`, and starts again from zero.
  void move_to(std::vector<Charge>& charges) {
    for (const trace::Index site : used_sites_)
      charges.push_back(std::exchange(by_site_[site], {}));
    used_sites_.clear();
  }

 private:
  std::vector<Charge> by_site_;
  std::vector<trace::Index> used_sites_;
};

}  // namespace

History::History(std::size_t call_sites, std::int64_t steps, bool keeps_timeline)
    : call_sites_(call_sites),
      keeps_timeline_(keeps_timeline),
      next_compaction_(keeps_timeline ? std::numeric_limits<std::size_t>::max()
                                      : kLeastStepsBetweenCompactions) {
  steps_.reserve(std::min<std::size_t>(steps + 1, next_compaction_));
  if (keeps_timeline) starts_.reserve(steps + 1);
}

/// For each entry, how many chains that are still in use pass through it, up to kUsesToBeKept.
std::vector<std::uint8_t> History::count_uses(std::span<StepId* const> roots) const {
  std::vector<std::uint8_t> uses(steps_.size());
  uses.front() = kUsesToBeKept;
  for (const StepId* root : roots) uses[*root] = kUsesToBeKept;
  for (StepId id = size() - 1; id > 0; --id) {
    std::uint8_t& of_cause = uses[steps_[id].cause];
    of_cause += static_cast<int>(uses[id] > 0) & static_cast<int>(of_cause < kUsesToBeKept);
  }
  return uses;
}

void History::compact(std::span<StepId* const> roots) {
  const std::vector<std::uint8_t> uses = count_uses(roots);
  std::vector<StepId> new_ids(steps_.size());
  std::vector<EndedStep> kept(1);
  std::vector<Charge> charges;
  std::vector<std::size_t> end_of_charges = {0};
  ChargeSum sum(call_sites_);
  for (StepId id = 1; id < size(); ++id) {
    if (uses[id] < kUsesToBeKept) continue;
    StepId link = id;
    for (bool is_in_chain = true; is_in_chain; is_in_chain = uses[link] < kUsesToBeKept) {
      for_each_charge(link, [&](const Charge& charge) { sum.add(charge); });
      link = steps_[link].cause;
    }
    sum.move_to(charges);
    end_of_charges.push_back(charges.size());
    new_ids[id] = kept.size();
    kept.push_back({steps_[id].end, new_ids[link], steps_[id].call_site});
  }
  for (StepId* root : roots) *root = new_ids[*root];
  steps_.assign(kept.begin(), kept.end());
  charges_ = std::move(charges);
  end_of_charges_ = std::move(end_of_charges);
  // Waiting for several times as many new steps as there is old data keeps the cost per step low.
  constexpr std::size_t kGrowth = 4;
  next_compaction_ = kLeastStepsBetweenCompactions + (kGrowth * (roots.size() + charges_.size()));
}

}  // namespace twinrank::simulate
