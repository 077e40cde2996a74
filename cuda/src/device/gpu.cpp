// Opens one CUDA device, with its streams, its memory pool and a pinned buffer for uploads.

#include "device/gpu.h"

#include <fmt/format.h>

#include <algorithm>

#include "twinrank/core/error.h"

namespace twinrank::cuda {
namespace {

/// Pinned memory is scarce, so larger uploads pass through this buffer in pieces.
constexpr std::size_t kStagingBytes = std::size_t{4} << 20;
/// The kernels use cp.async and bfloat16 mma, which came with Ampere.
constexpr int kMinMajorCapability = 8;

/// The Arithmetic that rounds as this generation's tensor cores do. Empty above compute capability
/// 10.x, where twinrank has no model of that rounding.
std::optional<Arithmetic> tensor_core_arithmetic(int major_capability) {
  if (major_capability > 10) return std::nullopt;
  return major_capability == 8 ? Arithmetic::ampere : Arithmetic::hopper;
}

}  // namespace

Gpu::Gpu(int device) : device_(device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "opening a GPU");
  name_ = properties.name;
  major_capability_ = properties.major;
  if (properties.major < kMinMajorCapability) {
    throw ResourceError(fmt::format(
        "GPU {} ({}) has compute capability {}.{}, and twinrank needs {}.0; hide this GPU with "
        "CUDA_VISIBLE_DEVICES, or use --backend sim",
        device, name_, properties.major, properties.minor, kMinMajorCapability));
  }
  make_current();
  compute_stream_ = make_stream();
  communication_stream_ = make_stream();
  pool_ = std::make_shared<MemoryPool>(device, compute_stream());
  void* staging = nullptr;
  check(cudaHostAlloc(&staging, kStagingBytes, cudaHostAllocDefault), "pinning host memory");
  staging_.reset(static_cast<std::byte*>(staging));
}

void Gpu::make_current() const { check(cudaSetDevice(device_), "selecting a GPU"); }

void Gpu::require_tensor_cores(Arithmetic arithmetic) const {
  const std::optional<Arithmetic> own = tensor_core_arithmetic(major_capability_);
  if (own == arithmetic) return;
  throw ResourceError(
      fmt::format("GPU {} ({}) does not have the {} arithmetic; use {}, or --backend sim", device_,
                  name_, to_string(arithmetic),
                  own ? fmt::format("{}, which this GPU has, or portable", to_string(*own))
                      : "portable, since twinrank has no model of its tensor cores"));
}

void Gpu::require_hopper_float8() const {
  if (has_wgmma()) return;
  throw ResourceError(
      fmt::format("GPU {} ({}) does not have the hopper arithmetic for FP8, which needs compute "
                  "capability 9.0; use portable, or --backend sim",
                  device_, name_));
}

cudaStream_t Gpu::add_stream() {
  make_current();
  return own_streams_.emplace_back(make_stream()).get();
}

std::span<std::byte> Gpu::take_staging(std::size_t size_bytes) {
  const std::span<std::byte> part(staging_.get() + staged_bytes_,
                                  std::min(size_bytes, kStagingBytes - staged_bytes_));
  staged_bytes_ += part.size();
  return part;
}

Event Gpu::take_event() {
  make_current();
  if (spare_events_.empty()) return make_event();
  Event event = std::move(spare_events_.back());
  spare_events_.pop_back();
  return event;
}

}  // namespace twinrank::cuda
