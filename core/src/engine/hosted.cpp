#include "twinrank/core/internal/hosted.h"

#include "call.h"
#include "ops/collective.h"
#include "thread_scheduler.h"
#include "world.h"

namespace twinrank::internal {
namespace {

constexpr const char* kUntimedWait = "peek";

/// A peek keeps its place in the stream, by which other steps count, but waits for nothing.
void show_step(const HostedWorld::Observer& observer, const Step& step,
               const MemoryTracker& memory) {
  const auto* work = std::get_if<op::Work>(std::get_if<op::Compute>(&step.operation));
  if (work == nullptr || work->name != kUntimedWait) {
    observer(step, memory);
    return;
  }
  Step untimed = step;
  untimed.waits.clear();
  observer(untimed, memory);
}

Pending pending_on(const Group& group, std::vector<Tensor> tensors) {
  return {std::move(tensors), Call::last_step(group)};
}

}  // namespace

std::vector<Array> Pending::values() const {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(Call::operand_of(tensor).to_array());
  return arrays;
}

void HostedRank::locate(std::string_view call, std::string_view file, std::uint32_t line) {
  queue_->name_calls(interned(call));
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

void HostedRank::note(op::Compute operation) const {
  Call("compute", Rank(*queue_), site_).submit(std::move(operation));
}

void HostedRank::wait(const Pending& pending) const { block_on(pending, "wait"); }

void HostedRank::peek(const Pending& pending) const { block_on(pending, kUntimedWait); }

void HostedRank::block_on(const Pending& pending, const char* kind) const {
  Call call(kind, Rank(*queue_), site_);
  call.wait_for(pending.end);
  call.submit(op::Work{.name = kind, .seconds = 0});
  call.wait_for_compute();
}

HostedWorld::HostedWorld(int size, Executor& executor, std::uint64_t seed, Observer observer)
    : world_(std::make_unique<World>(size, executor, seed)),
      scheduler_(std::make_unique<ThreadScheduler>(size)) {
  world_->never_hold_back();
  if (observer) {
    world_->observe([this, observer = std::move(observer)](const Step& step) {
      show_step(observer, step, *world_->queue(step.rank).memory());
    });
  }
  ranks_.reserve(size);
  for (int rank = 0; rank < size; ++rank) ranks_.emplace_back(world_->queue(rank), names_);
}

HostedWorld::~HostedWorld() = default;

void HostedWorld::host(int rank, const std::function<void(HostedRank&)>& body) {
  try {
    scheduler_->await_first(rank);
    body(ranks_.at(rank));
    world_->queue(rank).mark_returned();
    scheduler_->leave(rank);
  } catch (...) {
    abandon(rank);
    throw;
  }
}

void HostedWorld::run() {
  try {
    world_->run(*scheduler_);
  } catch (...) {
    scheduler_->drain();
    throw;
  }
}

void HostedWorld::stop() { scheduler_->stop(); }

void HostedWorld::abandon(int rank) {
  scheduler_->stop();
  scheduler_->leave(rank);
}

}  // namespace twinrank::internal
