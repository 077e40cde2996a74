// Gives one operation's kernels their stream, their scratch memory and their outputs.

#include "operations/launcher.h"

namespace twinrank::cuda {

using internal::Operand;

Launcher::Launcher(Devices& devices, int gpu, cudaStream_t stream, const Activity& activity)
    : devices_(&devices), gpu_(gpu), stream_(stream), activity_(activity) {
  devices.use(gpu);
}

void* Launcher::scratch_bytes(kernels::Index size_bytes) {
  return scratch_.emplace_back(devices_->allocate(gpu_, size_bytes, stream_, activity_)).get();
}

void* Launcher::upload_bytes(std::span<const std::byte> bytes) {
  void* copy = scratch_bytes(std::ssize(bytes));
  devices_->upload(gpu_, static_cast<std::byte*>(copy), bytes, activity_);
  return copy;
}

void Launcher::upload_to(const Operand& out, std::span<const std::byte> bytes) {
  devices_->upload(gpu_, out.data(), bytes, activity_);
}

void Launcher::check(cudaError_t status) const {
  if (status != cudaSuccess) cuda::check(status, activity_.text());
}

void Launcher::allocate(const Operand& out) {
  if (out) out.bind(devices_->allocate(gpu_, out.size_bytes(), stream_, activity_));
}

void Launcher::allocate_in_place(const Operand& out, const Operand& input) {
  if (input && input.type() == out.type() && input.is_last_reference() &&
      MemoryPool::is_compute_only(input.storage())) {
    out.bind(input.storage());
  } else {
    allocate(out);
  }
}

}  // namespace twinrank::cuda
