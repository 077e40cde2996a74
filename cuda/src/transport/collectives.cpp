// NCCL's reductions have no fixed order, so it only moves the parts, and our kernel folds them.
// A result that every member gets is held once a GPU.

#include "transport/collectives.h"

#include <algorithm>
#include <utility>

#include "operations/launcher.h"

namespace twinrank::cuda {
namespace {

using internal::MatchedCollective;

kernels::Fold fold_for(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum:
      return kernels::Fold::sum;
    case Reduction::mean:
      return kernels::Fold::mean;
    case Reduction::max:
      return kernels::Fold::max;
    case Reduction::product:
      return kernels::Fold::product;
    case Reduction::min:
      break;
  }
  return kernels::Fold::min;
}

/// One collective of a known kind, and the messages that it has yet to queue.
template <typename Op>
class Plan {
 public:
  Plan(const Route& route, const MatchedCollective& collective)
      : route_(route), collective_(collective) {}

  std::int64_t members() const { return std::ssize(collective_); }
  const Op& op(std::int64_t member) const { return internal::member_op<Op>(collective_, member); }
  int gpu_of(std::int64_t member) const {
    return route_.placement.gpu_of(collective_[member]->rank);
  }
  Place input(std::int64_t member) const {
    return route_.place_of(collective_[member]->rank, op(member).x);
  }

  Place own_output(std::int64_t member) const {
    Place out = route_.allocate(gpu_of(member), op(member).out.size_bytes());
    op(member).out.bind(out.memory);
    return out;
  }

  /// One for each of the channel's GPUs, in order.
  std::vector<Place> shared_outputs() const {
    const std::vector<int>& gpus = route_.channel.gpus;
    std::vector<Place> outs;
    outs.reserve(gpus.size());
    for (const int gpu : gpus) outs.push_back(route_.allocate(gpu, op(0).out.size_bytes()));
    for (std::int64_t member = 0; member < members(); ++member) {
      op(member).out.bind(
          outs[std::ranges::lower_bound(gpus, gpu_of(member)) - gpus.begin()].memory);
    }
    return outs;
  }

  void send(const Place& from, const Place& to, std::int64_t size_bytes) {
    messages_.push_back({from, to, size_bytes});
  }

  void move() { route_.move(std::exchange(messages_, {})); }

 private:
  const Route& route_;
  const MatchedCollective& collective_;
  std::vector<Message> messages_;
};

/// The elements of the members' inputs that one GPU reduces, and where the result goes.
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
  Place out;
};

template <typename Op>
void reduce_slices(const Route& route, Plan<Op>& plan, const std::vector<Slice>& slices) {
  const DType dtype = plan.op(0).x.dtype();
  std::vector<Place> stacks;
  for (const Slice& slice : slices) {
    const std::int64_t part_bytes = slice.count * element_bytes(dtype);
    const Place& stack =
        stacks.emplace_back(route.allocate(slice.out.gpu, plan.members() * part_bytes));
    for (std::int64_t member = 0; member < plan.members(); ++member) {
      plan.send(plan.input(member).at(slice.first * element_bytes(dtype)),
                stack.at(member * part_bytes), part_bytes);
    }
  }
  plan.move();
  for (std::size_t i = 0; i < slices.size(); ++i) {
    const auto& [gpu, out] = slices[i].out;
    if (!route.devices.is_local(gpu)) continue;
    Launcher launcher(route.devices, gpu, route.channel.ports.at(gpu).stream, route.activity);
    kernels::reduce(launcher, {plan.members(), slices[i].count}, {stacks[i].memory.get(), dtype},
                    fold_for(plan.op(0).reduction), out.get());
  }
}

void queue(const Route& /*route*/, Plan<op::AllGather> plan) {
  const std::int64_t part_bytes = plan.op(0).x.size_bytes();
  for (const Place& out : plan.shared_outputs()) {
    for (std::int64_t member = 0; member < plan.members(); ++member) {
      plan.send(plan.input(member), out.at(member * part_bytes), part_bytes);
    }
  }
  plan.move();
}

/// Each GPU reduces a slice and sends it to the others. That moves as many bytes as a ring does.
void queue(const Route& route, Plan<op::AllReduce> plan) {
  const std::vector<Place> outs = plan.shared_outputs();
  const std::int64_t elements = plan.op(0).x.elements();
  const std::int64_t each_bytes = element_bytes(plan.op(0).x.dtype());
  // NCCL copies fastest between addresses that are multiples of 16.
  const std::int64_t step =
      internal::round_up(internal::divide_up(elements, std::ssize(outs)), 16 / each_bytes);
  std::vector<Slice> slices;
  for (std::int64_t first = 0; first < elements; first += step) {
    slices.push_back(
        {first, std::min(step, elements - first), outs[first / step].at(first * each_bytes)});
  }
  reduce_slices(route, plan, slices);
  for (const Slice& slice : slices) {
    for (const Place& out : outs) {
      if (out.gpu == slice.out.gpu) continue;
      plan.send(slice.out, out.at(slice.first * each_bytes), slice.count * each_bytes);
    }
  }
  plan.move();
}

void queue(const Route& route, Plan<op::ReduceScatter> plan) {
  const std::int64_t count = plan.op(0).out.elements();
  std::vector<Slice> slices;
  slices.reserve(plan.members());
  for (std::int64_t member = 0; member < plan.members(); ++member) {
    slices.push_back({member * count, count, plan.own_output(member)});
  }
  reduce_slices(route, plan, slices);
}

void queue(const Route& /*route*/, Plan<op::Broadcast> plan) {
  const op::Broadcast& first = plan.op(0);
  for (const Place& out : plan.shared_outputs()) {
    plan.send(plan.input(first.root), out, first.x.size_bytes());
  }
  plan.move();
}

void queue(const Route& /*route*/, Plan<op::AllToAll> plan) {
  const std::int64_t row_bytes = plan.op(0).row_bytes();
  std::vector<std::int64_t> sent_bytes(plan.members());
  for (std::int64_t to = 0; to < plan.members(); ++to) {
    const Place out = plan.own_output(to);
    std::int64_t received_bytes = 0;
    for (std::int64_t from = 0; from < plan.members(); ++from) {
      const std::int64_t size_bytes = plan.op(to).receive_rows[from] * row_bytes;
      plan.send(plan.input(from).at(sent_bytes[from]), out.at(received_bytes), size_bytes);
      sent_bytes[from] += size_bytes;
      received_bytes += size_bytes;
    }
  }
  plan.move();
}

}  // namespace

Place Route::place_of(int rank, const internal::Operand& operand) const {
  const int gpu = placement.gpu_of(rank);
  return {gpu, devices.is_local(gpu) ? operand.storage() : Storage()};
}

Place Route::allocate(int gpu, std::int64_t size_bytes) const {
  if (!devices.is_local(gpu)) return {gpu};
  return {gpu, devices.allocate(gpu, size_bytes, channel.ports.at(gpu).stream, activity)};
}

void queue_collective(const Route& route, const MatchedCollective& collective) {
  std::visit([&]<typename Op>(const Op&) { queue(route, Plan<Op>(route, collective)); },
             std::get<op::Collective>(collective.front()->operation));
}

}  // namespace twinrank::cuda
