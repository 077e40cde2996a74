#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::internal {

/// Passes steps on to another executor, and hashes each one's results before the next can overwrite
/// them. It then lets go of them, so that kernels work in place just as they do without it.
class DigestingExecutor final : public Executor {
 public:
  DigestingExecutor(Executor& inner, int world_size) : inner_(&inner), by_number_(world_size) {}

  int threads() const override { return inner_->threads(); }
  bool wants_results() const override { return true; }

  void compute(std::span<Chain> chains) override;
  void run_collectives(std::span<const MatchedCollective> collectives) override;
  void transfer(const Transfer& transfer) override;

  /// One entry a rank. For after the last step.
  std::vector<OperationDigests> finish();

 private:
  struct Destination {
    OperationDigest* operation;
    /// Which of its results this is.
    std::uint64_t seed;
  };

  void expect(const Step& step, const Operand& result, std::int64_t index);
  void expect_results(const Step& step);
  void hash_expected();

  Executor* inner_;
  std::vector<std::map<std::int64_t, OperationDigest>> by_number_;
  std::vector<RankTensor> expected_;
  std::vector<Destination> destinations_;
};

}  // namespace twinrank::internal
