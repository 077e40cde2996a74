#include "cost/replay/program_writer.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

#include "cost/picoseconds.h"
#include "cost/prices/compute.h"

namespace twinrank::simulate {
namespace {

using internal::Step;

/// About what a step takes, here and again in the replay.
constexpr std::int64_t kBytesAStep = 128;
/// The only one in the published timings.
constexpr std::int64_t kUsualHeadDim = 128;

std::size_t hash_of(const TensorType& type, int first_axis = 0) {
  auto hash = static_cast<std::size_t>(type.dtype);
  for (int axis = first_axis; axis < type.shape.axes(); ++axis)
    boost::hash_combine(hash, type.shape[axis]);
  return hash;
}

RecordedCollective reduced(Collective kind, const internal::Operand& larger, int option) {
  std::size_t signature = hash_of(larger.type());
  boost::hash_combine(signature, option);
  return {
      .kind = kind, .size_bytes = static_cast<double>(larger.size_bytes()), .signature = signature};
}

RecordedCollective reduced(const op::AllGather& op) {
  return reduced(Collective::all_gather, op.out, 0);
}
RecordedCollective reduced(const op::AllReduce& op) {
  return reduced(op.root ? Collective::reduce : Collective::all_reduce, op.x,
                 static_cast<int>(op.reduction));
}
RecordedCollective reduced(const op::ReduceScatter& op) {
  return reduced(Collective::reduce_scatter, op.x, static_cast<int>(op.reduction));
}
RecordedCollective reduced(const op::Broadcast& op) {
  return reduced(Collective::broadcast, op.x, op.root);
}

RecordedCollective reduced(const op::AllToAll& op) {
  RecordedCollective all{.kind = Collective::all_to_all,
                         .size_bytes = static_cast<double>(op.x.size_bytes()),
                         .signature = hash_of(op.x.type(), 1),
                         .row_bytes = op.row_bytes()};
  if (op.send_rows == op.receive_rows &&
      std::ranges::count(op.send_rows, op.send_rows.front()) == std::ssize(op.send_rows)) {
    all.even_rows = op.send_rows.front();
  } else {
    all.send_rows = op.send_rows;
    all.receive_rows = op.receive_rows;
  }
  return all;
}

int distinct_peers(const op::Messages& messages) {
  int peers = 0;
  for (std::size_t i = 0; i < messages.size(); ++i)
    peers += i == 0 || messages[i].peer != messages[i - 1].peer ? 1 : 0;
  return peers;
}

/// Ranks' programs are mostly about as long as each other.
void reserve_like(Program& program, const Program& earlier) {
  for (std::size_t i = 0; i < program.streams.size(); ++i)
    program.streams[i].reserve(earlier.streams[i].size());
  program.waits.reserve(earlier.waits.size());
  program.exchanges.reserve(earlier.exchanges.size());
  program.messages.reserve(earlier.messages.size());
}

void note_kernel(const op::Compute& operation, Recording& recording) {
  auto& has = recording.has;
  const auto note_attention = [&](const op::AttentionBlock& block) {
    has.attention = true;
    has.float32_products |= block.q.dtype() == DType::float32;
    has.unusual_attention |= block.q.dim(3) != kUsualHeadDim;
  };
  if (const auto* product = std::get_if<op::Matmul>(&operation)) {
    has.gemm = true;
    has.float32_products |= product->a.dtype() == DType::float32;
  } else if (const auto* forward = std::get_if<op::Attend>(&operation)) {
    note_attention(forward->block);
  } else if (const auto* backward = std::get_if<op::AttendBackward>(&operation)) {
    note_attention(backward->block);
    has.attention_backward = true;
  }
}

}  // namespace

void ProgramWriter::begin_program() {
  recording_->programs.push_back(
      {std::vector<std::vector<Instruction>>(internal::kSharedCommunicationStream + 1)});
  current_ = groups_.size();
  groups_.emplace_back();
  if (recording_->programs.size() > 1) reserve_like(program(), recording_->programs.end()[-2]);
}

void ProgramWriter::add(const Step& step, const internal::MemoryTracker& memory) {
  Program& own = program();
  Instruction instruction{.label = label_of(step),
                          .first_wait = static_cast<std::uint32_t>(own.waits.size()),
                          .waits = static_cast<std::uint16_t>(step.waits.size())};
  for (const auto& [stream, steps] : step.waits) {
    own.waits.push_back({static_cast<std::uint32_t>(stream), static_cast<std::uint32_t>(steps)});
  }
  std::visit([&](const auto& operation) { this->fill(instruction, step, operation); },
             step.operation);
  if (step.end.stream >= std::ssize(own.streams)) own.streams.resize(step.end.stream + 1);
  own.streams[step.end.stream].push_back(instruction);
  written_bytes_ += kBytesAStep;
  if (memory.most_elements > recording_->largest.elements)
    recording_->largest = {memory.most_elements, step.rank, instruction.label};
}

std::uint32_t ProgramWriter::label_of(const Step& step) {
  const auto [entry, is_new] = labels_.try_emplace(
      {step.name, step.site.file_name(), step.site.line()}, recording_->labels.size());
  if (is_new) recording_->labels.push_back({step.name, step.site});
  return entry->second;
}

std::uint32_t ProgramWriter::group_of(const Step& step) {
  std::vector<const internal::GroupIdentity*>& known = groups_[current_];
  const auto group = std::ranges::find(known, step.group) - known.begin();
  if (group == std::ssize(known)) {
    known.push_back(step.group);
    program().groups.push_back({*step.group, step.index, step.end.stream});
  }
  return group;
}

void ProgramWriter::fill(Instruction& instruction, const Step& /*step*/,
                         const op::Compute& operation) {
  instruction.detail = after({}, compute_seconds(operation, *cluster_)).count();
  note_kernel(operation, *recording_);
}

void ProgramWriter::fill(Instruction& instruction, const Step& step,
                         const op::Collective& operation) {
  instruction.kind = Instruction::Kind::collective;
  instruction.detail = std::ssize(program().collectives);
  RecordedCollective& collective = program().collectives.emplace_back(
      std::visit([](const auto& op) { return reduced(op); }, operation));
  collective.group = group_of(step);
  program().groups[collective.group].is_cyclic &= collective.is_even();
  written_bytes_ += 2 * std::ssize(collective.send_rows) * std::int64_t{sizeof(std::int64_t)};
}

void ProgramWriter::fill(Instruction& instruction, const Step& step,
                         const op::Exchange& operation) {
  Program& own = program();
  const auto& [sends, receives, is_shift] = operation;
  const std::uint32_t group = group_of(step);
  instruction.kind = Instruction::Kind::exchange;
  instruction.detail = std::ssize(own.exchanges);
  own.exchanges.push_back({group, static_cast<std::uint32_t>(own.messages.size()),
                           static_cast<std::uint32_t>(sends.size()),
                           static_cast<std::uint32_t>(receives.size()),
                           std::max(distinct_peers(sends), distinct_peers(receives)), is_shift});
  own.groups[group].is_cyclic &= is_shift;
  const int size = step.group->members.size();
  const int distance = is_shift ? (sends.front().peer + size - step.index) % size : 0;
  for (const op::Messages* messages : {&sends, &receives}) {
    for (const auto& [peer, payload] : *messages) {
      own.messages.push_back({payload.size_bytes(), is_shift ? distance : peer,
                              static_cast<std::uint32_t>(hash_of(payload.type()))});
    }
  }
}

}  // namespace twinrank::simulate
