// Hosted ranks run a program in another language, such as a PyTorch script. This
// file queues their communication as steps on the engine's streams.

#include "twinrank/core/internal/hosted.h"

#include <ranges>

#include "call.h"
#include "ops/collective.h"
#include "world.h"

namespace twinrank::internal {
namespace {

Pending pending_on(const Group& group, std::vector<Tensor> tensors) {
  return {std::move(tensors), Call::last_step(group)};
}

/// The engine resumes a rank whenever something has changed for it. A hosted rank is resumed by its
/// owner, so this only notes which.
class ResumedRanks final : public Driver {
 public:
  void resume(int rank) override { ranks_.insert(rank); }
  void suspend(int /*rank*/) override {}
  std::vector<int> ranks() const { return {ranks_.begin(), ranks_.end()}; }

 private:
  std::set<int> ranks_;
};

}  // namespace

std::vector<Array> Pending::values() const {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(Call::operand_of(tensor).to_array());
  return arrays;
}

void HostedRank::locate(std::string_view call, std::string_view file, std::uint32_t line) {
  queue_->override_call_name(interned(call));
  site_ = {interned(file), line};
}

const char* HostedRank::interned(std::string_view name) {
  const auto known = names_->find(name);
  return (known != names_->end() ? known : names_->emplace(name).first)->c_str();
}

Tensor HostedRank::adopt(const Array& x) const {
  return Call::adopt(*queue_, x.type(), std::const_pointer_cast<std::byte>(x.storage()));
}

Group HostedRank::group(std::string name, const std::vector<int>& members) const {
  return Rank(*queue_).group(std::move(name), members, GroupStream::own, site_);
}

Pending HostedRank::all_reduce(const Group& group, const Array& x, Reduction reduction,
                               std::optional<int> root) const {
  Call call("all_reduce", group, site_);
  if (root) require_index(call, "root", *root, group);
  const op::AllReduce operation{.reduction = reduction, .root = root};
  return pending_on(group, {submit_collective(call, group, operation, adopt(x), x.shape())});
}

Pending HostedRank::reduce_scatter(const Group& group, const Array& x, Reduction reduction) const {
  Call call("reduce_scatter", group, site_);
  const Tensor parts = adopt(x);
  return pending_on(group, {submit_collective(call, group, op::ReduceScatter{reduction}, parts,
                                              scattered_shape(call, parts, group))});
}

Pending HostedRank::all_gather(const Group& group, const Array& x) const {
  return pending_on(group, {group.all_gather(adopt(x), site_)});
}

Pending HostedRank::broadcast(const Group& group, const Array& x, int root) const {
  return pending_on(group, {group.broadcast(adopt(x), root, site_)});
}

Pending HostedRank::all_to_all(const Group& group, const Array& x,
                               std::vector<std::int64_t> send_rows,
                               std::vector<std::int64_t> receive_rows) const {
  return pending_on(
      group, {group.all_to_all(adopt(x), std::move(send_rows), std::move(receive_rows), site_)});
}

Pending HostedRank::exchange(const Group& group, const std::vector<std::pair<int, Array>>& sends,
                             const std::vector<Receive>& receives) const {
  std::vector<Send> adopted;
  adopted.reserve(sends.size());
  for (const auto& [peer, x] : sends) adopted.push_back({peer, adopt(x)});
  return pending_on(group, group.exchange(adopted, receives, site_));
}

bool HostedRank::has_finished(const StreamEvent& end) const {
  return queue_->streams().at(end.stream).finished >= end.steps;
}

void HostedRank::mark_returned() const { queue_->mark_returned(); }

HostedWorld::HostedWorld(int size, Executor& executor)
    : world_(std::make_unique<World>(size, executor, /*schedule_seed=*/std::nullopt)) {
  // The engine cannot suspend a hosted rank.
  world_->remove_lookahead_limit();
  ranks_.reserve(size);
  for (int rank = 0; rank < size; ++rank) ranks_.emplace_back(world_->queue(rank), names_);
}

HostedWorld::~HostedWorld() = default;

std::vector<int> HostedWorld::advance(const std::vector<int>& ranks) {
  // The rank that was activated last goes first.
  for (const int rank : std::views::reverse(ranks)) world_->activate(rank);
  ResumedRanks resumed;
  world_->advance(resumed);
  return resumed.ranks();
}

void HostedWorld::require_done() const { world_->require_done(); }

}  // namespace twinrank::internal
