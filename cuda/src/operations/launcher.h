#pragma once

#include <vector>

#include "device/devices.h"
#include "kernels/kernels.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::cuda {

/// Where one step's kernels are queued. Its GPU is current for as long as it lives.
class Launcher final : public kernels::Queue {
 public:
  Launcher(Devices& devices, int gpu, cudaStream_t stream, const Activity& activity);

  int gpu() const { return gpu_; }
  const Activity& activity() const { return activity_; }

  cudaStream_t stream() const override { return stream_; }
  void* scratch_bytes(kernels::Index size_bytes) override;
  /// Uploads are for the compute stream alone.
  void* upload_bytes(std::span<const std::byte> bytes) override;
  void upload_to(const internal::Operand& out, std::span<const std::byte> bytes);
  void check(cudaError_t status) const override;

  /// Gives an output its memory. One that is left out stays so.
  void allocate(const internal::Operand& out);
  /// For a kernel that reads each element of `spent` before it writes that element of `out`.
  void allocate_over(const internal::Operand& out, const internal::Operand& spent);

 private:
  Devices* devices_;
  int gpu_;
  cudaStream_t stream_;
  Activity activity_;
  std::vector<Storage> scratch_;
};

}  // namespace twinrank::cuda
