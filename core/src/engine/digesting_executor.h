#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::internal {

/// Wraps another executor, and hashes the outputs of each step (one queued operation) before the
/// next step can overwrite them. Comparing two runs' hashes, or digests, finds the first operation
/// at which they differ. The outputs are released once hashed, so that kernels work in place
/// exactly as they do without this wrapper.
class DigestingExecutor final : public Executor {
 public:
  DigestingExecutor(Executor& inner, int world_size) : inner_(&inner), by_number_(world_size) {}

  int threads() const override { return inner_->threads(); }
  bool wants_results() const override { return true; }

  void compute(std::span<ComputeTask> tasks) override;
  void run_collectives(std::span<const MatchedCollective> collectives) override;
  void transfer(const Transfer& transfer) override;

  /// The digests of each rank. Call it after the last step.
  std::vector<OperationDigests> finish();

 private:
  struct Destination {
    OperationDigest* operation;
    /// The output's position among the step's outputs, which seeds its hash.
    std::uint64_t seed;
  };

  // These note outputs that the inner executor is about to compute, for `hash_noted_outputs` to
  // hash once it has.
  void note_output(const Step& step, const Operand& result, std::int64_t index);
  void note_outputs(const Step& step);
  void hash_noted_outputs();

  Executor* inner_;
  /// For each rank, by `Step::number`.
  std::vector<std::map<std::int64_t, OperationDigest>> by_number_;
  /// The outputs that have not been hashed yet, and where each one's hash goes.
  std::vector<RankTensor> unhashed_;
  std::vector<Destination> destinations_;
};

}  // namespace twinrank::internal
