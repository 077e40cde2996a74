// Converts the engine's steps, which refer to live tensors, into a trace's compact records, which
// refer to tensor types, kernels and call sites by index.

#include "trace/trace_recorder.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace twinrank::trace {
namespace {

using Kind = twinrank::Collective;

/// Roughly the memory that one step costs: its record, its waits and its allocations.
constexpr std::int64_t kBytesPerStep = 96;

/// Ranks' programs mostly have similar lengths, so reserving as much as an earlier program needed
/// avoids regrowing each list.
void reserve_like(Program& program, const Program& earlier) {
  program.steps.reserve(earlier.steps.size());
  program.waits.reserve(earlier.waits.size());
  program.exchanges.reserve(earlier.exchanges.size());
  program.messages.reserve(earlier.messages.size());
  program.allocations.reserve(earlier.allocations.size());
}

Wait wait_for(const internal::StreamEvent& event) {
  return {static_cast<std::uint32_t>(event.stream), static_cast<std::uint32_t>(event.steps)};
}

Collective collective_of(const op::AllGather& op, Interner<TensorType>& types) {
  return {.kind = Kind::all_gather, .type = types.index_of(op.x.type())};
}

Collective collective_of(const op::AllReduce& op, Interner<TensorType>& types) {
  return {.kind = op.root ? Kind::reduce : Kind::all_reduce,
          .reduction = op.reduction,
          .type = types.index_of(op.x.type()),
          .root = op.root.value_or(0)};
}

Collective collective_of(const op::ReduceScatter& op, Interner<TensorType>& types) {
  return {
      .kind = Kind::reduce_scatter, .reduction = op.reduction, .type = types.index_of(op.x.type())};
}

Collective collective_of(const op::Broadcast& op, Interner<TensorType>& types) {
  return {.kind = Kind::broadcast, .type = types.index_of(op.x.type()), .root = op.root};
}

Collective collective_of(const op::AllToAll& op, Interner<TensorType>& types) {
  const TensorType row{op.x.dtype(), op.x.shape().without_leading()};
  return {.kind = Kind::all_to_all,
          .type = types.index_of(row),
          .send_rows = SplitSizes(op.send_rows),
          .receive_rows = SplitSizes(op.receive_rows)};
}

}  // namespace

TraceRecorder::TraceRecorder()
    : trace_(std::make_shared<internal::TraceData>()),
      types_(trace_->types),
      kernels_(trace_->kernels) {}

int TraceRecorder::add_program(int first_rank) {
  std::vector<Program>& programs = trace_->programs;
  programs.push_back({.first_rank = first_rank});
  if (programs.size() > 1) reserve_like(programs.back(), programs[programs.size() - 2]);
  groups_.emplace_back();
  loops_.emplace_back();
  return static_cast<int>(programs.size()) - 1;
}

void TraceRecorder::add_step(int program, const internal::Step& step) {
  boost::container::small_vector<Wait, 2> waits;
  for (const internal::StreamEvent& event : step.waits) {
    waits.push_back(wait_for(loops_[program].with_skipped_rounds(event)));
  }
  const Origin origin{call_site_of(step.name, step.site), {waits.data(), waits.size()}};
  std::visit([&](const auto& operation) { this->add(program, step, origin, operation); },
             step.operation);
  recorded_bytes_ += kBytesPerStep;
}

Index TraceRecorder::call_site_of(const char* function, Site site) {
  const auto [entry, is_new] =
      call_sites_.try_emplace({function, site.file_name(), site.line()}, trace_->call_sites.size());
  if (is_new) {
    const std::string_view path = site.file_name();
    trace_->call_sites.push_back(
        {function, std::string(path.substr(path.find_last_of('/') + 1)), site.line()});
  }
  return entry->second;
}

Index TraceRecorder::group_of(int program, const internal::Step& step) {
  std::vector<const internal::GroupIdentity*>& known = groups_[program];
  const auto found = std::ranges::find(known, step.group);
  if (found != known.end()) return found - known.begin();
  known.push_back(step.group);
  return builder(program).add_group(*step.group, step.group_rank, step.end.stream);
}

void TraceRecorder::add(int program, const internal::Step& /*step*/, const Origin& origin,
                        const op::Compute& operation) {
  builder(program).add_kernel(origin, kernels_.index_of(kernel_of(operation)));
}

void TraceRecorder::add(int program, const internal::Step& step, const Origin& origin,
                        const op::Collective& operation) {
  Collective collective =
      std::visit([&](const auto& op) { return collective_of(op, types_); }, operation);
  collective.group = group_of(program, step);
  recorded_bytes_ += static_cast<std::int64_t>(collective.send_rows.runs().size_bytes() +
                                               collective.receive_rows.runs().size_bytes());
  builder(program).add_collective(origin, std::move(collective));
}

void TraceRecorder::add(int program, const internal::Step& step, const Origin& origin,
                        const op::Exchange& operation) {
  const auto& [sends, receives, is_shift] = operation;
  const int size = step.group->members.size();
  // A ring shift is stored as its distance, which is the same on every rank, so that ranks with
  // different peers can share the program.
  const int distance = is_shift ? (sends.front().peer + size - step.group_rank) % size : 0;
  boost::container::small_vector<Message, 4> messages;
  for (const op::Messages* list : {&sends, &receives}) {
    for (const auto& [peer, payload] : *list) {
      messages.push_back({is_shift ? distance : peer, types_.index_of(payload.type())});
    }
  }
  // Repeated shifts are stored once, but an exchange with many peers can outweigh its step.
  if (!is_shift) recorded_bytes_ += std::ssize(messages) * std::int64_t{sizeof(Message)};
  const std::span<const Message> all(messages.data(), messages.size());
  builder(program).add_exchange(origin, group_of(program, step),
                                is_shift ? Peers::shift : Peers::absolute,
                                /*sends=*/all.first(sends.size()),
                                /*receives=*/all.subspan(sends.size()));
}

}  // namespace twinrank::trace
