// The emulator's implementation of the CUDA runtime's stream and event API. An event is a vector
// clock, which counts for each stream the operations that come before the event. Recording copies
// the stream's clock, and waiting merges the copy into another stream's clock.

#include <fmt/format.h>

#include "runtime/machine.h"

using namespace twinrank::emulator;

/// The type that cudaEvent_t points to.
struct CUevent_st {  // NOLINT(readability-identifier-naming)
  int device = 0;
  VectorClock position;
};

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call([&](Machine& emulated) {
    Stream& made =
        emulated.scheduler.add_stream(current_device(), (flags & cudaStreamNonBlocking) == 0);
    emulated.live_streams.insert(&made);
    *stream = reinterpret_cast<cudaStream_t>(&made);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(
      [&](Machine& emulated) { emulated.live_streams.erase(&emulated.stream(stream)); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    emulated.synchronize(emulated.scheduler.position_of(emulated.stream(stream)),
                         "cudaStreamSynchronize");
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call(
      [&](Machine& emulated) { merge(emulated.stream(stream).clock, event->position); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return runtime_call([&](Machine&) { *event = new CUevent_st{current_device()}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&](Machine&) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    Stream& found = emulated.stream(stream);
    if (found.device != event->device) {
      throw Violation(fmt::format("an event of GPU {} is recorded on a stream of GPU {}",
                                  event->device, found.device));
    }
    event->position = emulated.scheduler.position_of(found);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call([&](Machine& emulated) {
    Scheduler& scheduler = emulated.scheduler;
    if (!scheduler.has_reached(event->position)) {
      // One query in four reports "not ready" without running anything, which catches a program
      // that assumes the first query succeeds.
      if (scheduler.random_below(4) == 0 || !scheduler.try_run_until(event->position)) {
        return cudaErrorNotReady;
      }
    }
    scheduler.observe(event->position);
    return cudaSuccess;
  });
}
