#pragma once

#include <vector>

#include "device/devices.h"
#include "kernels/kernels.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::cuda {

/// The launch context of one operation on one rank, which `activity` names in error messages. The
/// constructor makes the rank's GPU the current device, and the destructor frees the operation's
/// scratch memory, in stream order.
class Launcher final : public kernels::LaunchContext {
 public:
  Launcher(Devices& devices, int gpu, cudaStream_t stream, const Activity& activity);

  int gpu() const { return gpu_; }
  const Gpu& device() const { return devices_->use(gpu_); }
  const Activity& activity() const { return activity_; }

  cudaStream_t stream() const override { return stream_; }
  void* scratch_bytes(kernels::Index size_bytes) override;
  /// Uploads always go to the compute stream, so a launcher on another stream must not use them.
  void* upload_bytes(std::span<const std::byte> bytes) override;
  void upload_to(const internal::Operand& out, std::span<const std::byte> bytes);
  void check(cudaError_t status) const override;

  /// Allocates an output, unless the output is optional and absent.
  void allocate(const internal::Operand& out);
  /// Reuses the memory of `input` for `out` if nothing else needs `input`, and otherwise allocates.
  /// The kernel must read each element of `input` before writing the same element of `out`.
  void allocate_in_place(const internal::Operand& out, const internal::Operand& input);

 private:
  Devices* devices_;
  int gpu_;
  cudaStream_t stream_;
  Activity activity_;
  std::vector<Storage> scratch_;
};

}  // namespace twinrank::cuda
