#pragma once

#include "device/devices.h"
#include "processes/team.h"
#include "transport/transport.h"
#include "twinrank/cuda/backend.h"
#include "watch.h"

namespace twinrank::cuda {

/// All that lasts from one run to the next.
struct Machine {
  Machine(const Options& options, Watch& clock)
      : watch(clock),
        team(options.rendezvous, watch),
        devices(options.gpus, team, watch),
        transport(devices, team, watch, options.nccl_path) {}

  Watch& watch;
  Team team;
  Devices devices;
  Transport transport;
};

}  // namespace twinrank::cuda
