// Checks one rank's arguments to a communication call, and queues the call. Whether the members
// agree with each other is checked later, when the engine matches their calls.

#include "twinrank/core/group.h"

#include <algorithm>
#include <utility>

#include "engine/communicator.h"
#include "engine/rank_queue.h"
#include "ops/collective.h"

namespace twinrank {
namespace {

using internal::Call;

/// float32, bfloat16 and float16 allow every reduction. Integers allow all but the mean.
void require_reducible(const Call& call, const Tensor& x, Reduction reduction) {
  call.require_given("x", x);
  if (!is_integer(x.dtype()) || reduction == Reduction::mean) call.require_float("x", x);
}

/// Sends each tensor `distance` places round the ring, and replaces it with the tensor received.
void shift_in_place(Call& call, std::span<Tensor> tensors, int distance, int index, int size) {
  // The distance modulo the group's size, made non-negative.
  const int places = ((distance % size) + size) % size;
  if (places == 0 || tensors.empty()) return;
  op::Exchange exchange{.is_shift = true};
  // The sent tensors stay alive until every receive buffer is allocated, so that the rank's peak
  // memory counts both, as it would on a GPU.
  boost::container::small_vector<Tensor, 2> sent;
  for (Tensor& tensor : tensors) {
    call.require_given("a send", tensor);
    exchange.sends.push_back({(index + places) % size, call.use(tensor)});
    sent.push_back(std::exchange(tensor, call.allocate(tensor.type())));
    exchange.receives.push_back({(index + size - places) % size, call.use(tensor)});
  }
  call.submit(std::move(exchange));
}

}  // namespace

int Group::size() const { return communicator_->identity->members.size(); }

int Group::index() const {
  const internal::Members& members = communicator_->identity->members;
  // An estimate records one program for all ranks that behave alike, so it must learn that this
  // rank's program may depend on its index along the mesh axis. A group that is not a mesh axis
  // came from Rank::group, which has already reported a dependence on the global rank.
  if (members.is_axis()) queue_->note_index_query(members.axis());
  return index_;
}

std::vector<Tensor> Group::exchange(const std::vector<Send>& sends,
                                    const std::vector<Receive>& receives, Site site) const {
  Call call("exchange", *this, site);
  op::Exchange exchange;
  for (const Send& send : sends) {
    require_index(call, "peer", send.peer, *this);
    call.require_given("a send", send.tensor);
    exchange.sends.push_back({send.peer, call.use(send.tensor)});
  }
  std::vector<Tensor> received;
  for (const Receive& receive : receives) {
    require_index(call, "peer", receive.peer, *this);
    received.push_back(call.allocate(receive.type));
    exchange.receives.push_back({receive.peer, call.use(received.back())});
  }
  // The sorts are stable because messages between two ranks match in program order.
  std::ranges::stable_sort(exchange.sends, {}, &op::Message::peer);
  std::ranges::stable_sort(exchange.receives, {}, &op::Message::peer);
  if (!sends.empty() || !receives.empty()) call.submit(std::move(exchange));
  return received;
}

Tensor Group::shift(const Tensor& x, int distance, Site site) const {
  Tensor moved = x;
  Call call("shift", *this, site);
  shift_in_place(call, {&moved, 1}, distance, index_, size());
  return moved;
}

std::vector<Tensor> Group::shift_all(std::vector<Tensor> tensors, int distance, Site site) const {
  Call call("shift", *this, site);
  shift_in_place(call, tensors, distance, index_, size());
  return tensors;
}

Tensor Group::all_gather(const Tensor& x, Site site) const {
  Call call("all_gather", *this, site);
  call.require_given("x", x);
  return submit_collective(call, *this, op::AllGather{}, x, x.shape().with_leading(size()));
}

Tensor Group::all_reduce(const Tensor& x, Reduction reduction, Site site) const {
  Call call("all_reduce", *this, site);
  require_reducible(call, x, reduction);
  return submit_collective(call, *this, op::AllReduce{reduction}, x, x.shape());
}

Tensor Group::reduce_scatter(const Tensor& x, Reduction reduction, Site site) const {
  Call call("reduce_scatter", *this, site);
  require_reducible(call, x, reduction);
  return submit_collective(call, *this, op::ReduceScatter{reduction}, x,
                           scattered_shape(call, x, *this));
}

Tensor Group::broadcast(const Tensor& x, int root, Site site) const {
  Call call("broadcast", *this, site);
  call.require_given("x", x);
  require_index(call, "root", root, *this);
  return submit_collective(call, *this, op::Broadcast{root}, x, x.shape());
}

Tensor Group::all_to_all(const Tensor& x, std::vector<std::int64_t> send_rows,
                         std::vector<std::int64_t> receive_rows, Site site) const {
  Call call("all_to_all", *this, site);
  call.require_given("x", x);
  call.require(x.shape().axes() > 0, "x is {}, but must have at least one axis; reshape x",
               x.type());
  call.require(std::ssize(send_rows) == size() && std::ssize(receive_rows) == size(),
               "there are {} send_rows and {} receive_rows; give one of each for all {} members",
               send_rows.size(), receive_rows.size(), size());
  call.require_partition("send_rows", send_rows, x.dim(0));
  call.require(send_rows[index_] == receive_rows[index_],
               "this rank sends {} rows to itself, but expects {} from itself; make them equal",
               send_rows[index_], receive_rows[index_]);
  const Shape shape = x.shape().with(0, call.total_rows("receive_rows", receive_rows));
  return submit_collective(call, *this, op::AllToAll{std::move(send_rows), std::move(receive_rows)},
                           x, shape);
}

}  // namespace twinrank
