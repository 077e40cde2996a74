// Hashes the outputs of every step (one queued operation), so that two runs can be compared
// operation by operation.

#include "digesting_executor.h"

#include <xxhash.h>

#include "twinrank/core/internal/format.h"

namespace twinrank::internal {

// A task is several consecutive steps of one rank, and a later step may overwrite an earlier one's
// output. So each round runs only one step of every task, after hashing the previous round's
// outputs.
void DigestingExecutor::compute(std::span<ComputeTask> tasks) {
  for (;;) {
    hash_noted_outputs();
    std::vector<ComputeTask> single_steps;
    for (ComputeTask& task : tasks) {
      if (task.empty()) continue;
      note_outputs(task.front());
      ComputeTask& first = single_steps.emplace_back();
      first.splice(first.end(), task, task.begin());
    }
    if (single_steps.empty()) return;
    inner_->compute(single_steps);
  }
}

void DigestingExecutor::run_collectives(std::span<const MatchedCollective> collectives) {
  for (const MatchedCollective& collective : collectives) {
    for (const Step* step : collective) note_outputs(*step);
  }
  inner_->run_collectives(collectives);
}

void DigestingExecutor::transfer(const Transfer& transfer) {
  const op::Messages& receives = std::get<op::Exchange>(transfer.receiver->operation).receives;
  const std::int64_t receive_index = transfer.received - receives.data();
  note_output(*transfer.receiver, transfer.received->payload, receive_index);
  inner_->transfer(transfer);
}

std::vector<OperationDigests> DigestingExecutor::finish() {
  hash_noted_outputs();
  std::vector<OperationDigests> ranks(by_number_.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (auto& [number, operation] : by_number_[rank]) ranks[rank].push_back(std::move(operation));
  }
  return ranks;
}

void DigestingExecutor::note_output(const Step& step, const Operand& result, std::int64_t index) {
  OperationDigest& operation = by_number_[step.rank][step.number];
  operation.label = fmt::format("{} at {}", step.name, to_text(step.site));
  operation.communicates = step.group != nullptr;
  unhashed_.push_back({step.rank, result});
  destinations_.push_back({&operation, static_cast<std::uint64_t>(index)});
}

void DigestingExecutor::note_outputs(const Step& step) {
  for (std::int64_t i = 0; i < std::ssize(step.results); ++i) note_output(step, step.results[i], i);
}

// A step's hashes are summed, so that the order in which its messages arrive does not matter.
void DigestingExecutor::hash_noted_outputs() {
  if (unhashed_.empty()) return;
  const std::vector<Array> values = inner_->to_host(unhashed_);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::span<const std::byte> bytes = values[i].bytes();
    destinations_[i].operation->digest +=
        XXH3_64bits_withSeed(bytes.data(), bytes.size(), destinations_[i].seed);
  }
  unhashed_.clear();
  destinations_.clear();
}

}  // namespace twinrank::internal
