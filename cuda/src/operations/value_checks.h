#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "operations/launcher.h"

namespace twinrank::cuda {

/// Checks of tensor values, such as index ranges. They run on the GPU so that the host need not
/// synchronise, and a failure is reported the next time that the host waits for another reason.
class ValueChecks {
 public:
  using DescribeFailure = std::function<std::string(std::int64_t value)>;

  explicit ValueChecks(Devices& devices) : devices_(&devices) {}

  /// Registers a check, and returns the argument for its kernel. `describe` turns the offending
  /// value into the error message.
  kernels::Check add(const Launcher& launcher, DescribeFailure describe);
  /// Throws Fault for the first check that failed on `gpu`. The GPU's compute stream must be idle.
  void raise_failure(int gpu) const;

 private:
  struct QueuedCheck {
    Activity step;
    DescribeFailure describe;
  };

  Devices* devices_;
  /// One kernels::CheckFailure in device memory for each GPU.
  std::map<int, Storage> failure_records_;
  /// Check number n is at index n - 1.
  std::vector<QueuedCheck> checks_;
};

/// Throws Fault for an operation that cannot run, with the same message as the CPU simulator gives.
/// `step` names the operation and its rank.
[[noreturn]] void reject(const Activity& step, const std::string& reason);

}  // namespace twinrank::cuda
