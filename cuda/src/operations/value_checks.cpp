#include "operations/value_checks.h"

#include <utility>

namespace twinrank::cuda {

kernels::Check ValueChecks::add(const Launcher& launcher, Wording wording) {
  Storage& complaint = complaints_[launcher.gpu()];
  if (!complaint) {
    complaint = devices_->allocate(launcher.gpu(), sizeof(kernels::Complaint), launcher.stream(),
                                   launcher.activity());
    launcher.check(
        cudaMemsetAsync(complaint.get(), 0, sizeof(kernels::Complaint), launcher.stream()));
  }
  suspects_.push_back({launcher.activity(), std::move(wording)});
  return {reinterpret_cast<kernels::Complaint*>(complaint.get()), suspects_.size()};
}

void ValueChecks::raise_failure(int gpu) const {
  const auto memory = complaints_.find(gpu);
  if (memory == complaints_.end()) return;
  kernels::Complaint complaint;
  devices_->download(gpu, std::as_writable_bytes(std::span(&complaint, 1)), memory->second.get());
  if (complaint.check == 0) return;
  const Suspect& suspect = suspects_.at(complaint.check - 1);
  reject(suspect.step, suspect.wording(complaint.value));
}

void reject(const Activity& step, const std::string& reason) {
  internal::reject_step({.name = step.name, .site = step.site, .rank = step.rank}, reason);
}

}  // namespace twinrank::cuda
