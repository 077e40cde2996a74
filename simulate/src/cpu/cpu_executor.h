#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "cpu/kernels/cpu.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {

/// Computes the values. It drops each compute step as soon as it is done.
class CpuExecutor final : public internal::Executor {
 public:
  /// It keeps what ranks read in `reads`, unless that is null.
  CpuExecutor(const Primitives& simd, Arithmetic arithmetic, internal::Reads* reads)
      : cpu_{simd, arithmetic}, reads_(reads) {}

  int threads() const override;
  void compute(std::span<internal::Chain> chains) override;
  void run_collectives(std::span<const internal::MatchedCollective> collectives) override;
  void transfer(const internal::Transfer& transfer) override;

  /// `listener` is told how many more steps of compute are done.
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
