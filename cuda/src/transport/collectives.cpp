// The collectives, built from sends and receives. NCCL's own reductions add in an order that
// depends on the algorithm and the topology, so NCCL only moves the data, and twinrank's kernel
// reduces in rank order. An output that is the same on every member is stored once for each GPU. A
// *member* is a rank of the collective's group, numbered by its index in the group.
//
// The byte counts below are for P ranks with one GPU each, and an input of S bytes on each rank.

#include "transport/collectives.h"

#include <algorithm>
#include <utility>

#include "operations/launcher.h"

namespace twinrank::cuda {
namespace {

using internal::MatchedCollective;

kernels::ReduceOp reduce_op_for(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum:
      return kernels::ReduceOp::sum;
    case Reduction::mean:
      return kernels::ReduceOp::mean;
    case Reduction::max:
      return kernels::ReduceOp::max;
    case Reduction::product:
      return kernels::ReduceOp::product;
    case Reduction::min:
      break;
  }
  return kernels::ReduceOp::min;
}

/// One collective's operands by member, and the messages that `send` has collected for the next
/// `exchange`.
template <typename Op>
class CollectivePlan {
 public:
  CollectivePlan(const CommContext& context, const MatchedCollective& collective)
      : context_(context), collective_(collective) {}

  std::int64_t members() const { return std::ssize(collective_); }
  const Op& op(std::int64_t member) const { return internal::member_op<Op>(collective_, member); }
  int gpu_of(std::int64_t member) const {
    return context_.placement.gpu_of(collective_[member]->rank);
  }
  DeviceBuffer input(std::int64_t member) const {
    return context_.buffer_of(collective_[member]->rank, op(member).x);
  }

  /// Allocates an output for one member alone, and binds the member's result to it.
  DeviceBuffer own_output(std::int64_t member) const {
    DeviceBuffer out = context_.allocate(gpu_of(member), op(member).out.size_bytes());
    op(member).out.bind(out.memory);
    return out;
  }

  /// Allocates one output on each of the group's GPUs, and binds every member on a GPU to that
  /// output.
  std::vector<DeviceBuffer> shared_outputs() const {
    const std::vector<int>& gpus = context_.comm.gpus;
    std::vector<DeviceBuffer> outs;
    outs.reserve(gpus.size());
    for (const int gpu : gpus) outs.push_back(context_.allocate(gpu, op(0).out.size_bytes()));
    for (std::int64_t member = 0; member < members(); ++member) {
      const auto gpu_index = std::ranges::lower_bound(gpus, gpu_of(member)) - gpus.begin();
      op(member).out.bind(outs[gpu_index].memory);
    }
    return outs;
  }

  void send(const DeviceBuffer& from, const DeviceBuffer& to, std::int64_t size_bytes) {
    messages_.push_back({from, to, size_bytes});
  }

  /// Launches the collected messages as one NCCL group, which is one round of the collective.
  void exchange() { context_.exchange(std::exchange(messages_, {})); }

 private:
  const CommContext& context_;
  const MatchedCollective& collective_;
  std::vector<Message> messages_;
};

/// The range of elements, the same in every member's input, that one GPU reduces, and the buffer
/// for the result.
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
  DeviceBuffer out;
};

/// Sends each member's part of each slice to the slice's GPU, which then reduces the P parts.
template <typename Op>
void reduce_slices(const CommContext& context, CollectivePlan<Op>& plan,
                   const std::vector<Slice>& slices) {
  const DType dtype = plan.op(0).x.dtype();
  std::vector<DeviceBuffer> gathered;
  for (const Slice& slice : slices) {
    const std::int64_t part_bytes = slice.count * element_bytes(dtype);
    const DeviceBuffer& buffer =
        gathered.emplace_back(context.allocate(slice.out.gpu, plan.members() * part_bytes));
    for (std::int64_t member = 0; member < plan.members(); ++member) {
      plan.send(plan.input(member).at(slice.first * element_bytes(dtype)),
                buffer.at(member * part_bytes), part_bytes);
    }
  }
  plan.exchange();
  for (std::size_t i = 0; i < slices.size(); ++i) {
    const auto& [gpu, out] = slices[i].out;
    if (!context.devices.is_local(gpu)) continue;
    Launcher launcher(context.devices, gpu, context.comm.endpoints.at(gpu).stream,
                      context.activity);
    kernels::reduce(launcher, {.rows = plan.members(), .columns = slices[i].count},
                    {gathered[i].memory.get(), dtype}, reduce_op_for(plan.op(0).reduction),
                    out.get());
  }
}

/// One round, in which each rank sends its input to every other rank: (P - 1) S bytes.
void queue_plan(const CommContext& /*context*/, CollectivePlan<op::AllGather> plan) {
  const std::int64_t part_bytes = plan.op(0).x.size_bytes();
  for (const DeviceBuffer& out : plan.shared_outputs()) {
    for (std::int64_t member = 0; member < plan.members(); ++member) {
      plan.send(plan.input(member), out.at(member * part_bytes), part_bytes);
    }
  }
  plan.exchange();
}

/// Two rounds: a reduce-scatter over the GPUs, and an all-gather of the reduced slices. Each rank
/// sends 2 S (P - 1) / P bytes, as in a ring.
void queue_plan(const CommContext& context, CollectivePlan<op::AllReduce> plan) {
  const std::vector<DeviceBuffer> outs = plan.shared_outputs();
  const std::int64_t elements = plan.op(0).x.elements();
  const std::int64_t bytes_per_element = element_bytes(plan.op(0).x.dtype());
  // Slices start at multiples of 16 bytes, since NCCL copies fastest between such addresses.
  const std::int64_t slice_elements =
      internal::round_up(internal::divide_up(elements, std::ssize(outs)), 16 / bytes_per_element);
  std::vector<Slice> slices;
  for (std::int64_t first = 0; first < elements; first += slice_elements) {
    slices.push_back({first, std::min(slice_elements, elements - first),
                      outs[first / slice_elements].at(first * bytes_per_element)});
  }
  reduce_slices(context, plan, slices);
  for (const Slice& slice : slices) {
    for (const DeviceBuffer& out : outs) {
      if (out.gpu == slice.out.gpu) continue;
      plan.send(slice.out, out.at(slice.first * bytes_per_element),
                slice.count * bytes_per_element);
    }
  }
  plan.exchange();
}

/// One round, in which each rank sends slice i of its input to rank i: S (P - 1) / P bytes.
void queue_plan(const CommContext& context, CollectivePlan<op::ReduceScatter> plan) {
  const std::int64_t count = plan.op(0).out.elements();
  std::vector<Slice> slices;
  slices.reserve(plan.members());
  for (std::int64_t member = 0; member < plan.members(); ++member) {
    slices.push_back({member * count, count, plan.own_output(member)});
  }
  reduce_slices(context, plan, slices);
}

/// One round, in which the root sends its input to every other rank: (P - 1) S bytes.
void queue_plan(const CommContext& /*context*/, CollectivePlan<op::Broadcast> plan) {
  const op::Broadcast& first = plan.op(0);
  for (const DeviceBuffer& out : plan.shared_outputs()) {
    plan.send(plan.input(first.root), out, first.x.size_bytes());
  }
  plan.exchange();
}

/// One round, with one message for each pair of ranks. Both the input and the output hold their
/// rows in the order of the peers' indices.
void queue_plan(const CommContext& /*context*/, CollectivePlan<op::AllToAll> plan) {
  const std::int64_t row_bytes = plan.op(0).row_bytes();
  std::vector<std::int64_t> sent_bytes(plan.members());
  for (std::int64_t to = 0; to < plan.members(); ++to) {
    const DeviceBuffer out = plan.own_output(to);
    std::int64_t received_bytes = 0;
    for (std::int64_t from = 0; from < plan.members(); ++from) {
      const std::int64_t size_bytes = plan.op(to).receive_rows[from] * row_bytes;
      plan.send(plan.input(from).at(sent_bytes[from]), out.at(received_bytes), size_bytes);
      sent_bytes[from] += size_bytes;
      received_bytes += size_bytes;
    }
  }
  plan.exchange();
}

}  // namespace

DeviceBuffer CommContext::buffer_of(int rank, const internal::Operand& operand) const {
  const int gpu = placement.gpu_of(rank);
  return {gpu, devices.is_local(gpu) ? operand.storage() : Storage()};
}

DeviceBuffer CommContext::allocate(int gpu, std::int64_t size_bytes) const {
  if (!devices.is_local(gpu)) return {gpu};
  return {gpu, devices.allocate(gpu, size_bytes, comm.endpoints.at(gpu).stream, activity)};
}

void queue_collective(const CommContext& context, const MatchedCollective& collective) {
  std::visit(
      [&]<typename Op>(const Op&) { queue_plan(context, CollectivePlan<Op>(context, collective)); },
      std::get<op::Collective>(collective.front()->operation));
}

}  // namespace twinrank::cuda
