// Turns CUDA's error codes into exceptions or warnings that say what to do, and creates streams and
// events.

#include "device/status.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdio>
#include <string>

#include "twinrank/core/error.h"

namespace twinrank::cuda {
namespace {

std::string remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      // CUDA calls the driver insufficient even when there is none.
      return fmt::format(
          "the NVIDIA driver is missing or too old, so install one that supports CUDA {}, or use "
          "--backend sim",
          CUDART_VERSION / 1000);
    case cudaErrorNoDevice:
      return "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --backend sim";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return "add this GPU's architecture to TWINRANK_CUDA_ARCHITECTURES and build again";
    case cudaErrorMemoryAllocation:
      return "free some of the GPU's memory, or use more GPUs or smaller sizes";
    default:
      return "check the GPU with `nvidia-smi`; CUDA_LAUNCH_BLOCKING=1 shows which call failed";
  }
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  // Clears the error, which the next launch would otherwise report again.
  cudaGetLastError();
  throw ResourceError(fmt::format("CUDA failed in {} ({}: {}); {}", doing, cudaGetErrorName(status),
                                  cudaGetErrorString(status), remedy_for(status)));
}

void warn_of_failure(const char* failure, const char* doing) noexcept {
  static std::atomic_flag has_warned;
  if (!has_warned.test_and_set()) {
    std::fprintf(stderr, "twinrank: warning: %s failed (%s)\n", doing, failure);
  }
}

void warn_unless_success(cudaError_t status, const char* doing) noexcept {
  // At exit the CUDA runtime may be unloaded first, in which case it has released everything.
  if (status != cudaSuccess && status != cudaErrorCudartUnloading) {
    warn_of_failure(cudaGetErrorString(status), doing);
  }
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return Event(event);
}

}  // namespace twinrank::cuda
