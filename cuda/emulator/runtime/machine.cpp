// The state of one process's emulated GPUs: which are visible, their streams, and the ways in which
// the host waits for them.

#include "runtime/machine.h"

#include <fmt/format.h>

#include <cstdlib>
#include <numeric>
#include <sstream>
#include <thread>

namespace twinrank::emulator {
namespace {

/// As in CUDA, CUDA_VISIBLE_DEVICES is read up to its first invalid entry.
std::vector<int> visible_devices() {
  std::vector<int> devices;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(chosen);
    for (int device = 0; list >> device && device >= 0 && device < settings().gpus; list.ignore()) {
      devices.push_back(device);
    }
  } else {
    devices.resize(settings().gpus);
    std::iota(devices.begin(), devices.end(), 0);
  }
  return devices;
}

}  // namespace

Machine::Machine() : devices(visible_devices()) {}

Stream& Machine::stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) {
    return scheduler.default_stream(current_device());
  }
  auto* found = reinterpret_cast<Stream*>(handle);
  if (!live_streams.contains(found))
    throw Violation("a stream handle is unknown, or was destroyed");
  return *found;
}

Stream& Machine::stream_of_current_device(cudaStream_t handle) {
  Stream& found = stream(handle);
  if (found.device != current_device()) {
    throw Violation(fmt::format("a stream of GPU {} is given work while GPU {} is current",
                                found.device, current_device()));
  }
  return found;
}

void Machine::enqueue(Stream& stream, std::string_view name,
                      std::function<void(const StreamOp&)> body) {
  scheduler.enqueue(stream, {name, [body = std::move(body)](const StreamOp& stream_op) {
                               body(stream_op);
                               return Progress::finished;
                             }});
}

void Machine::synchronize(const VectorClock& position, std::string_view call) {
  scheduler.run_until(position, call);
  scheduler.observe(position);
}

void Machine::implicit_sync(std::string_view call) {
  scheduler.run_until(scheduler.position_of_device(current_device()), call);
}

void Machine::work_in_background() {
  using namespace std::chrono_literals;
  scheduler.expect_other_processes();
  static std::once_flag started;
  std::call_once(started, [this] {
    std::thread([this] {
      try {
        for (;; std::this_thread::sleep_for(2ms)) {
          const std::scoped_lock lock(mutex);
          // While the host keeps making calls, it runs the work itself, in the order that the seed
          // gives.
          if (std::chrono::steady_clock::now() - last_call < 2ms) continue;
          while (scheduler.step()) continue;
        }
      } catch (const std::exception& problem) {
        report_fault(problem.what());
      }
    }).detach();
  });
}

Machine& machine() {
  // Never destroyed, since programs call CUDA from their own static destructors.
  static Machine& only = *new Machine;
  return only;
}

int& current_device() {
  static thread_local int device = 0;
  return device;
}

cudaError_t& last_error() {
  static thread_local cudaError_t error = cudaSuccess;
  return error;
}

}  // namespace twinrank::emulator
