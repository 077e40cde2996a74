// The host's side of the checks that run on the GPU, such as of index ranges. Each GPU has one
// record in device memory, in which a kernel notes the number of the first check that failed.

#include "operations/value_checks.h"

#include <utility>

namespace twinrank::cuda {

kernels::Check ValueChecks::add(const Launcher& launcher, DescribeFailure describe) {
  Storage& failure = failure_records_[launcher.gpu()];
  if (!failure) {
    failure = devices_->allocate(launcher.gpu(), sizeof(kernels::CheckFailure), launcher.stream(),
                                 launcher.activity());
    launcher.check(
        cudaMemsetAsync(failure.get(), 0, sizeof(kernels::CheckFailure), launcher.stream()));
  }
  checks_.push_back({launcher.activity(), std::move(describe)});
  return {reinterpret_cast<kernels::CheckFailure*>(failure.get()), checks_.size()};
}

void ValueChecks::raise_failure(int gpu) const {
  const auto memory = failure_records_.find(gpu);
  if (memory == failure_records_.end()) return;
  kernels::CheckFailure failure;
  devices_->download(gpu, std::as_writable_bytes(std::span(&failure, 1)), memory->second.get());
  if (failure.check == 0) return;
  const QueuedCheck& failed = checks_.at(failure.check - 1);
  reject(failed.step, failed.describe(failure.value));
}

void reject(const Activity& step, const std::string& reason) {
  internal::reject_step({.name = step.name, .site = step.site, .rank = step.rank}, reason);
}

}  // namespace twinrank::cuda
