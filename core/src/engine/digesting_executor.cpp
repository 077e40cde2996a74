#include "digesting_executor.h"

#include <xxhash.h>

#include "twinrank/core/internal/format.h"

namespace twinrank::internal {

// Each round runs one step of every task, after hashing the outputs of the round before.
void DigestingExecutor::compute(std::span<ComputeTask> tasks) {
  for (;;) {
    hash_expected();
    std::vector<ComputeTask> firsts;
    for (ComputeTask& task : tasks) {
      if (task.empty()) continue;
      expect_results(task.front());
      ComputeTask& first = firsts.emplace_back();
      first.splice(first.end(), task, task.begin());
    }
    if (firsts.empty()) return;
    inner_->compute(firsts);
  }
}

void DigestingExecutor::run_collectives(std::span<const MatchedCollective> collectives) {
  for (const MatchedCollective& collective : collectives) {
    for (const Step* step : collective) expect_results(*step);
  }
  inner_->run_collectives(collectives);
}

void DigestingExecutor::transfer(const Transfer& transfer) {
  const op::Messages& receives = std::get<op::Exchange>(transfer.receiver->operation).receives;
  expect(*transfer.receiver, transfer.received->payload, transfer.received - receives.data());
  inner_->transfer(transfer);
}

std::vector<OperationDigests> DigestingExecutor::finish() {
  hash_expected();
  std::vector<OperationDigests> ranks(by_number_.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (auto& [number, operation] : by_number_[rank]) ranks[rank].push_back(std::move(operation));
  }
  return ranks;
}

void DigestingExecutor::expect(const Step& step, const Operand& result, std::int64_t index) {
  OperationDigest& operation = by_number_[step.rank][step.number];
  operation.label = fmt::format("{} at {}", step.name, to_text(step.site));
  operation.communicates = step.group != nullptr;
  expected_.push_back({step.rank, result});
  destinations_.push_back({&operation, static_cast<std::uint64_t>(index)});
}

void DigestingExecutor::expect_results(const Step& step) {
  for (std::int64_t i = 0; i < std::ssize(step.results); ++i) expect(step, step.results[i], i);
}

// A step's hashes are summed, so that the order in which its messages arrive does not matter.
void DigestingExecutor::hash_expected() {
  if (expected_.empty()) return;
  const std::vector<Array> values = inner_->to_host(expected_);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::span<const std::byte> bytes = values[i].bytes();
    destinations_[i].operation->digest +=
        XXH3_64bits_withSeed(bytes.data(), bytes.size(), destinations_[i].seed);
  }
  expected_.clear();
  destinations_.clear();
}

}  // namespace twinrank::internal
