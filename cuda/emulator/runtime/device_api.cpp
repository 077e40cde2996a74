// The emulator's implementation of the CUDA runtime's device and error API.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "runtime/machine.h"

using namespace twinrank::emulator;

namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* meaning;
};

/// An error that is not in the table gets the last entry.
const ErrorText& text_of(cudaError_t error) {
  static constexpr std::array<ErrorText, 8> kTexts{
      {{cudaSuccess, "cudaSuccess", "no error"},
       {cudaErrorInvalidValue, "cudaErrorInvalidValue", "a value is out of range"},
       {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "the device is out of memory"},
       {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration",
        "the grid or block is invalid"},
       {cudaErrorNoDevice, "cudaErrorNoDevice", "there is no GPU"},
       {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "no GPU has that number"},
       {cudaErrorNotReady, "cudaErrorNotReady", "the work has not finished"},
       {cudaErrorUnknown, "cudaErrorUnknown", "the emulator never gives this error"}}};
  return *std::ranges::find(kTexts.begin(), kTexts.end() - 1, error, &ErrorText::error);
}

bool is_device(const Machine& emulated, int device) {
  return device >= 0 && device < std::ssize(emulated.devices);
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return text_of(error).meaning; }

cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error(); }

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(
      [&](Machine& emulated) { *count = static_cast<int>(emulated.devices.size()); });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&](Machine&) { *device = current_device(); });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&](Machine& emulated) {
    if (!is_device(emulated, device)) return cudaErrorInvalidDevice;
    current_device() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return runtime_call([&](Machine& emulated) {
    if (!is_device(emulated, device)) return cudaErrorInvalidDevice;
    *prop = {};
    // Programs print this name beside their timings, which say nothing about a GPU.
    fmt::format_to(prop->name, "PTX emulator (not a GPU)");
    prop->major = settings().compute_capability / 10;
    prop->minor = settings().compute_capability % 10;
    prop->totalGlobalMem = settings().memory_bytes;
    prop->multiProcessorCount = kSmCount;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  return runtime_call([&](Machine&) {
    if (attr == cudaDevAttrMultiProcessorCount) {
      *value = kSmCount;
    } else if (attr == cudaDevAttrMaxGridDimX) {
      *value = std::numeric_limits<std::int32_t>::max();
    } else if (attr == cudaDevAttrMaxSharedMemoryPerBlockOptin) {
      *value = static_cast<int>(max_shared_bytes());
    } else {
      throw Violation(fmt::format("device attribute {} is not emulated", static_cast<int>(attr)));
    }
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([](Machine& emulated) {
    emulated.synchronize(emulated.scheduler.position_of_device(current_device()),
                         "cudaDeviceSynchronize");
  });
}
