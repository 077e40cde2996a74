#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "cpu/kernels/cpu.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {

/// Runs operations with the CPU kernels. Each compute step is destroyed as soon as it has run,
/// which frees its operands early.
class CpuExecutor final : public internal::Executor {
 public:
  /// If `reads` is not null, it records the result of every `read`, the copy of a tensor to the
  /// host.
  CpuExecutor(const Primitives& simd, Arithmetic arithmetic, internal::Reads* reads)
      : cpu_{simd, arithmetic}, reads_(reads) {}

  int threads() const override;
  void compute(std::span<internal::ComputeTask> tasks) override;
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override;
  void transfer(const internal::Transfer& transfer) override;

  /// After each batch of compute steps, `listener` is called with the number of steps in the batch.
  void on_computed(std::function<void(std::int64_t)> listener) {
    on_computed_ = std::move(listener);
  }

 private:
  void keep_read(const internal::Step& step);

  Cpu cpu_;
  internal::Reads* reads_;
  std::mutex reads_mutex_;
  std::function<void(std::int64_t)> on_computed_;
};

}  // namespace twinrank::simulate
