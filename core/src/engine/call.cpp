// Call: the checks, allocation and dependency tracking that every operation goes through when it
// is queued as a step on one of a rank's streams.

#include "call.h"

#include <algorithm>

#include "rank_queue.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::internal {

Call::Call(const char* name, RankQueue* queue, int stream, Site site)
    : queue_(queue), step_{.name = name, .site = site} {
  if (queue_ == nullptr) fail("the first operand holds no tensor of this run; was it moved from?");
  if (queue_->call_name_override() != nullptr) step_.name = queue_->call_name_override();
  queue_->wait_for_room();
  step_.rank = queue_->rank();
  step_.end = queue_->next_step(stream);
}

// A tensor reaches its rank's queue through the rank's memory tracker. The queue is null if the
// handle is empty or the tensor's run is over.
Call::Call(const char* name, const Tensor& operand, Site site)
    : Call(name, operand ? operand.value_->owner().memory->queue : nullptr, kComputeStream, site) {}

Call::Call(const char* name, const Rank& rank, Site site)
    : Call(name, rank.queue_, kComputeStream, site) {}

Call::Call(const char* name, const Group& group, Site site)
    : Call(name, group.queue_, group.stream_, site) {
  step_.communicator = group.communicator_;
  step_.group = group.communicator_->identity;
  step_.group_rank = group.index_;
  // As in PyTorch, communication waits for the compute that was queued before it. Otherwise the
  // transfers of ring attention would run ahead of its compute, and a rank would hold the keys and
  // values of the whole sequence at once.
  wait_for({kComputeStream, queue_->next_step(kComputeStream).steps - 1});
}

void Call::fail(std::string_view problem) const {
  throw Fault(fmt::format("{} at {}: {}", step_.name, to_text(step_.site), problem));
}

void Call::require_given(std::string_view role, const Tensor& x) const {
  require(static_cast<bool>(x), "{} holds no tensor; was it moved from?", role);
}

void Call::require_axes(std::string_view role, const Tensor& x, int axes) const {
  require_given(role, x);
  require(x.shape().axes() == axes, "{} is {}, but must have {} axes; reshape it", role, x.type(),
          axes);
}

void Call::require_float(std::string_view role, const Tensor& x) const {
  require_given(role, x);
  if (is_working_float(x.dtype())) return;
  fail(fmt::format("{} is {}, but must be {}", role, x.type(), working_float_list()));
}

void Call::require_float(std::string_view role, const Tensor& x, const Shape& shape) const {
  require_float(role, x);
  require(x.shape() == shape, "{} is {}, but must have shape {}", role, x.type(), shape);
}

void Call::require_type(std::string_view role, const Tensor& x, const TensorType& type) const {
  require_given(role, x);
  require(x.type() == type, "{} is {}, but must be {}", role, x.type(), type);
}

void Call::require_integers(std::string_view role, const Tensor& x) const {
  require_axes(role, x, 1);
  require(is_integer(x.dtype()), "{} is {}, but must be int32 or int64", role, x.type());
}

void Call::require_float_result(DType dtype) const {
  if (is_working_float(dtype)) return;
  fail(fmt::format("the result cannot be {}; use {}", dtype, working_float_list()));
}

std::int64_t Call::total_rows(std::string_view role, std::span<const std::int64_t> lengths) const {
  std::int64_t total = 0;
  for (const std::int64_t length : lengths) {
    require(length >= 0 && length <= Shape::kMaxElements - total,
            "{} holds {}, which is not a possible length; use 0 or more, and at most 2^52 in all",
            role, length);
    total += length;
  }
  return total;
}

void Call::require_partition(std::string_view role, std::span<const std::int64_t> lengths,
                             std::int64_t rows) const {
  const std::int64_t total = total_rows(role, lengths);
  require(total == rows, "{} adds up to {}, but there are {} rows", role, total, rows);
}

Tensor Call::allocate(const TensorType& type, const Tensor& reusable) {
  if (reusable) {
    Value& owner = reusable.value_->owner();
    // Only the accounting is in place: the input is counted as freed before the output is
    // allocated. The executor decides for itself whether a kernel overwrites its input.
    const bool is_last_handle = owner.tensors == 1;
    if (is_last_handle && owner.type.size_bytes() == type.size_bytes()) owner.memory->free(owner);
  }
  Tensor out = adopt(*queue_, type, /*storage=*/nullptr);
  out.value_->ready = step_.end;
  if (queue_->host().wants_results()) step_.results.push_back(operand_of(out));
  return out;
}

Operand Call::use(const Tensor& x) {
  if (!x) return {};
  require(x.value_->owner().memory->queue == queue_,
          "{} belongs to another rank or run; ranks share tensors only through a group", x.type());
  wait_for(x.value_->ready);
  return operand_of(x);
}

// A stream runs in order, so a step needs no wait on its own stream, and only the latest event of
// each other stream.
void Call::wait_for(const StreamEvent& event) {
  if (event.stream == step_.end.stream || event.steps == 0) return;
  const auto known = std::ranges::find(step_.waits, event.stream, &StreamEvent::stream);
  if (known == step_.waits.end()) {
    step_.waits.push_back(event);
  } else {
    known->steps = std::max(known->steps, event.steps);
  }
}

void Call::submit(op::Operation&& operation) {
  step_.operation = std::move(operation);
  queue_->submit(std::move(step_));
}

void Call::wait_for_compute() { queue_->wait_for_compute(); }

StreamEvent Call::last_step(const Group& group) {
  return {group.stream_, group.queue_->next_step(group.stream_).steps - 1};
}

Group Call::subgroup(const Group& group, std::string_view name, Axis axis) {
  const GroupIdentity& parent = *group.communicator_->identity;
  const int index = axis.index_of(group.index());
  const int first = group.index() - (index * axis.stride);
  std::vector<int> ranks(axis.size);
  for (int i = 0; i < axis.size; ++i) ranks[i] = parent.members[first + (i * axis.stride)];
  return group.queue_->join(
      {fmt::format("{} {}", parent.name, name), Members(ranks), parent.own_stream}, index);
}

std::int64_t Call::own_entry(const Group& group, std::span<const std::int64_t> values) {
  const Members& members = group.communicator_->identity->members;
  Recorder* recorder = group.queue_->memory()->recorder;
  // A rank that has a group that is not a mesh axis shares its program with no other.
  if (recorder != nullptr && members.is_axis()) recorder->note_entry_query(members.axis(), values);
  return values[group.index_];
}

void Call::run_rounds(const Group& group, int rounds, const std::function<void(int)>& round) {
  if (Recorder* recorder = group.queue_->memory()->recorder) {
    recorder->run_rounds(rounds, round);
    return;
  }
  for (int number = 0; number < rounds; ++number) round(number);
}

Tensor Call::view(const Tensor& x, const Shape& shape, std::int64_t offset_bytes) {
  const Value& value = *x.value_;
  if (shape == value.type.shape) return x;
  return Tensor(std::make_shared<Value>(Value{.type = {value.type.dtype, shape},
                                              .ready = value.ready,
                                              .whole = value.whole ? value.whole : x.value_,
                                              .offset_bytes = value.offset_bytes + offset_bytes}));
}

Tensor Call::adopt(RankQueue& queue, const TensorType& type, Storage storage) {
  auto value = std::make_shared<Value>(
      Value{.type = type, .storage = std::move(storage), .memory = queue.memory()});
  value->memory->allocate(*value);
  return Tensor(std::move(value));
}

}  // namespace twinrank::internal
