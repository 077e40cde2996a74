// Rank and Mesh: creating groups, and tensors that do not come from other tensors.

#include "twinrank/core/rank.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "engine/call.h"
#include "engine/rank_queue.h"
#include "ops/fill.h"

namespace twinrank {

using internal::Call;
using internal::Members;

int Rank::index() const {
  // An estimate records one program for all ranks that behave alike, so it must learn that this
  // rank's program may differ from every other rank's.
  queue_->note_index_query({.stride = 1, .size = world_size()});
  return queue_->rank();
}

int Rank::world_size() const { return queue_->host().size(); }

Group Rank::world() const {
  return queue_->join({"world", Members(/*first=*/0, /*stride=*/1, world_size())}, queue_->rank());
}

Group Rank::group(std::string name, const std::vector<int>& members, GroupStream stream,
                  Site site) const {
  const Call call("group", *this, site);
  const auto self = std::ranges::find(members, index());
  call.require(self != members.end(),
               "group '{}' does not list this rank; only a group's members may create it", name);
  std::vector<int> sorted = members;
  std::ranges::sort(sorted);
  for (const int rank : {sorted.front(), sorted.back()}) {
    call.require(rank >= 0 && rank < world_size(),
                 "group '{}' lists rank {}, but the world has only {} ranks", name, rank,
                 world_size());
  }
  if (const auto repeated = std::ranges::adjacent_find(sorted); repeated != sorted.end()) {
    call.fail(fmt::format("group '{}' lists rank {} twice", name, *repeated));
  }
  return queue_->join({std::move(name), Members(members), stream == GroupStream::own},
                      static_cast<int>(self - members.begin()));
}

Tensor Rank::full(const TensorType& type, float value, Site site) const {
  Call call("full", *this, site);
  require_fillable(call, type);
  // Beyond 2^24, a float cannot hold every integer, so the caller's value may already be rounded.
  constexpr float kLargestExactInteger = 0x1p24F;
  call.require(!is_integer(type.dtype) ||
                   (value == std::trunc(value) && std::abs(value) <= kLargestExactInteger),
               "{} cannot be filled with {}; use a whole number up to 2^24", type, value);
  Tensor out = call.allocate(type);
  call.submit(op::Fill{value, call.use(out)});
  return out;
}

Array op::Fill::element() const {
  const TensorType scalar{out.dtype(), {}};
  return is_integer(scalar.dtype)
             ? Array::from_integers(scalar, std::array{static_cast<std::int64_t>(value)})
             : Array::from_floats(scalar, std::array{value});
}

Tensor Rank::upload(Array values, Site site) const {
  Call call("upload", *this, site);
  Tensor out = call.allocate(values.type());
  call.submit(op::Upload{std::move(values), call.use(out)});
  return out;
}

std::vector<Tensor> Rank::work(const Work& work, Site site) const {
  Call call("work", *this, site);
  call.require(work.flops >= 0 && work.memory_traffic_bytes >= 0,
               "'{}' has {} flops and {} bytes; neither may be negative", work.name, work.flops,
               work.memory_traffic_bytes);
  call.require(work.seconds.value_or(0) >= 0, "'{}' takes {} s; give 0 or more", work.name,
               work.seconds.value_or(0));
  // Using an input makes the work wait for that input.
  for (const Tensor& input : work.inputs) call.use(input);
  std::vector<Tensor> outputs;
  outputs.reserve(work.outputs.size());
  for (const TensorType& type : work.outputs) outputs.push_back(call.allocate(type));
  call.submit(op::Work{work.name, work.flops, work.memory_traffic_bytes, work.dtype, work.seconds});
  return outputs;
}

Mesh::Mesh(const Rank& rank, std::vector<Axis> axes, Site site)
    : queue_(rank.queue_), axes_(std::move(axes)) {
  const Call call("Mesh", rank, site);
  // A double, so that a product of large sizes cannot overflow.
  double size = 1;
  for (const Axis& axis : axes_) {
    call.require(axis.size > 0, "axis '{}' has size {}; use 1 or more", axis.name, axis.size);
    call.require(std::ranges::count(axes_, axis.name, &Axis::name) == 1,
                 "two axes are named '{}'; rename one", axis.name);
    size *= axis.size;
  }
  call.require(size == rank.world_size(), "the axes multiply to {}, but the world has {} ranks",
               size, rank.world_size());
}

Group Mesh::along(std::string_view axis, GroupStream stream, Site site) const {
  const Call call("along", Rank(*queue_), site);
  const auto found = std::ranges::find(axes_, axis, &Axis::name);
  if (found == axes_.end()) {
    call.fail(fmt::format("the mesh has no axis '{}'; {}", axis,
                          internal::suggest(axis, internal::names_of(axes_))));
  }
  // In row-major order, an axis's stride is the product of the sizes of the axes after it.
  int stride = 1;
  for (auto inner = found + 1; inner != axes_.end(); ++inner) stride *= inner->size;
  const int index = queue_->rank() / stride % found->size;
  const Members members(queue_->rank() - (index * stride), stride, found->size);
  return queue_->join({found->name, members, stream == GroupStream::own}, index);
}

}  // namespace twinrank
