#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "operations/launcher.h"

namespace twinrank::cuda {

/// Checks of tensors' values, which run on the GPU so that the host need not wait. A failure comes
/// to light when the host next has to wait anyway.
class ValueChecks {
 public:
  using Wording = std::function<std::string(std::int64_t value)>;

  explicit ValueChecks(Devices& devices) : devices_(&devices) {}

  /// What a checking kernel on the launcher's compute stream is given.
  kernels::Check add(const Launcher& launcher, Wording wording);
  /// Throws Fault for the first check that failed on a GPU, whose compute stream must be idle.
  void raise_failure(int gpu) const;

 private:
  struct Suspect {
    Activity step;
    Wording wording;
  };

  Devices* devices_;
  std::map<int, Storage> complaints_;
  std::vector<Suspect> suspects_;
};

/// Throws Fault, in core's words for a step that cannot be carried out.
[[noreturn]] void reject(const Activity& step, const std::string& reason);

}  // namespace twinrank::cuda
