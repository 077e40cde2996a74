#pragma once

#include "kernels/cpu.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::simulate {

/// Computes the values. It drops each compute step as soon as it is done.
class CpuExecutor final : public internal::Executor {
 public:
  explicit CpuExecutor(const Primitives& simd) : cpu_{simd} {}

  int threads() const override;
  void compute(std::span<internal::Chain> chains) override;
  void meet(std::span<const internal::Meeting> meetings) override;
  void transfer(const internal::Transfer& transfer) override;

 private:
  Cpu cpu_;
};

}  // namespace twinrank::simulate
