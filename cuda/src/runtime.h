#pragma once

#include "device/devices.h"
#include "processes/process_set.h"
#include "transport/transport.h"
#include "twinrank/cuda/backend.h"
#include "watchdog.h"

namespace twinrank::cuda {

/// The state that lasts from one run to the next: the processes, the GPUs and their communicators.
struct Runtime {
  Runtime(const Options& options, Watchdog& session_watchdog)
      : watchdog(session_watchdog),
        processes(options.rendezvous, watchdog),
        devices(options.gpus, processes, watchdog),
        transport(devices, processes, watchdog, options.nccl_path) {}

  Watchdog& watchdog;
  ProcessSet processes;
  Devices devices;
  Transport transport;
};

}  // namespace twinrank::cuda
