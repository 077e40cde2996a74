#pragma once

#include "transport/transport.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::cuda {

/// One channel's memory and messages, on behalf of one step.
struct Route {
  /// The operand of a rank, which may be another process's.
  Place place_of(int rank, const internal::Operand& operand) const;
  /// Memory for the channel to fill, if that GPU is local.
  Place allocate(int gpu, std::int64_t size_bytes) const;
  void move(std::span<const Message> messages) const {
    transport.move(channel, messages, activity);
  }

  Devices& devices;
  Transport& transport;
  const Placement& placement;
  const Channel& channel;
  Activity activity;
};

/// Queues a collective as messages, and gives the local members' outputs their memory.
void queue_collective(const Route& route, const internal::MatchedCollective& collective);

}  // namespace twinrank::cuda
