#pragma once

// The emulated machine of one process, which both stand-in libraries work on.

#include <cuda_runtime_api.h>

#include <chrono>
#include <exception>
#include <mutex>
#include <set>

#include "runtime/scheduler.h"
#include "settings.h"

namespace twinrank::emulator {

constexpr int kMultiprocessors = 4;
constexpr std::size_t kDefaultSharedBytes = std::size_t{48} << 10;
/// The least of the GPUs that twinrank supports.
constexpr std::size_t kMostSharedBytes = std::size_t{99} << 10;

struct Machine {
  Machine();

  /// Throws Violation for a handle that is not alive. Null is the current device's default stream.
  Stream& stream(cudaStream_t handle);
  /// The same, where CUDA needs the stream's device to be the current one.
  Stream& current_devices_stream(cudaStream_t handle);

  /// For work that is done in one go.
  void enqueue(Stream& stream, std::string_view name, std::function<void(const Actor&)> body);
  /// For a call that waits by definition.
  void synchronize(const VectorClock& position, std::string_view call);
  /// For a call that may wait for the whole GPU, but promises nothing about it.
  void stall(std::string_view call);

  /// A GPU works while its host does something else, and another process may be waiting for that.
  void work_in_background();

  /// For each visible device, its number on the emulated host.
  std::vector<int> devices;
  Scheduler scheduler{settings().seed};
  GlobalMemory memory;
  std::set<Stream*> live_streams;

  std::mutex mutex;
  std::chrono::steady_clock::time_point last_call;
};

Machine& machine();

/// These two are a thread's own, as in CUDA.
int& current_device();
cudaError_t& last_error();

/// Runs the body of an API call, one at a time. No exception may cross into the caller's C.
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

/// The same for the CUDA runtime, which also remembers a failure.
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
