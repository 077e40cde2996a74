#pragma once

// The state of one process's emulated GPUs, which the emulated CUDA runtime and NCCL share.

#include <cuda_runtime_api.h>

#include <chrono>
#include <exception>
#include <mutex>
#include <set>

#include "runtime/scheduler.h"
#include "settings.h"

namespace twinrank::emulator {

/// The number of SMs that the device reports. CUB sizes some grids by it, so a small number is
/// fast.
constexpr int kSmCount = 4;
/// The shared memory that a block may use without opting in to more.
constexpr std::size_t kDefaultSharedBytes = std::size_t{48} << 10;

/// The shared memory that a block may opt in to: that of an A100, of an H100 or a B200, and
/// otherwise that of the supported GPUs that have the least.
inline std::size_t max_shared_bytes() {
  const int capability = settings().compute_capability;
  if (capability == 80) return std::size_t{163} << 10;
  return std::size_t{capability == 90 || capability == 100 ? 227U : 99U} << 10;
}

struct Machine {
  Machine();

  /// Throws Violation for a destroyed or unknown handle. Null means the current device's default
  /// stream.
  Stream& stream(cudaStream_t handle);
  /// The same, for calls in which CUDA requires the stream to belong to the current device.
  Stream& stream_of_current_device(cudaStream_t handle);

  /// Queues work that runs to completion in one call, which is everything except NCCL's kernels.
  void enqueue(Stream& stream, std::string_view name, std::function<void(const StreamOp&)> body);
  /// For a call that is defined to wait: runs the work up to `position`, which counts operations on
  /// each stream, and orders all later work after that position. `call` names the API call in a
  /// deadlock report.
  void synchronize(const VectorClock& position, std::string_view call);
  /// For a call such as cudaMalloc, which may wait for the whole device but does not promise to.
  /// The call can deadlock, yet it orders nothing for the race detector.
  void implicit_sync(std::string_view call);

  /// Starts a thread that runs queued work while the host makes no API calls. A real GPU keeps
  /// working too, and another process may be waiting for this one's messages.
  void work_in_background();

  /// Maps each visible device's ordinal to its index on the emulated host.
  std::vector<int> devices;
  Scheduler scheduler{settings().seed};
  GlobalMemory memory;
  /// The streams that the program has created and not yet destroyed.
  std::set<Stream*> live_streams;
  /// How many instructions the warps of all kernels so far have run.
  std::uint64_t warp_instructions = 0;

  /// Held during each API call, and while the background thread runs work.
  std::mutex mutex;
  /// When the latest API call returned.
  std::chrono::steady_clock::time_point last_call;
};

Machine& machine();

/// The current device and the last error are per thread, as in CUDA.
int& current_device();
cudaError_t& last_error();

/// Runs the body of an API call under the machine's lock. The caller may be C code, so an exception
/// is reported as a fault here.
template <typename Body>
auto api_call(const Body& body) noexcept {
  try {
    Machine& emulated = machine();
    const std::scoped_lock lock(emulated.mutex);
    const auto status = body(emulated);
    emulated.last_call = std::chrono::steady_clock::now();
    return status;
  } catch (const std::exception& problem) {
    report_fault(problem.what());
  }
}

/// The same for a CUDA runtime call, which also records a failure for cudaGetLastError.
template <typename Body>
cudaError_t runtime_call(const Body& body) noexcept {
  const cudaError_t status = api_call([&](Machine& emulated) -> cudaError_t {
    if (emulated.devices.empty()) return cudaErrorNoDevice;
    if constexpr (std::is_void_v<decltype(body(emulated))>) {
      body(emulated);
      return cudaSuccess;
    } else {
      return body(emulated);
    }
  });
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error() = status;
  return status;
}

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

}  // namespace twinrank::emulator
