#pragma once

#include "transport/transport.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::cuda {

/// What one collective, or one batch of point-to-point messages, needs to allocate buffers and
/// exchange messages within its group of ranks.
struct CommContext {
  /// The buffer of a rank's operand. The rank may belong to another process.
  DeviceBuffer buffer_of(int rank, const internal::Operand& operand) const;
  /// Allocates a receive buffer on the group's stream, if `gpu` belongs to this process.
  DeviceBuffer allocate(int gpu, std::int64_t size_bytes) const;
  void exchange(std::span<const Message> messages) const {
    transport.exchange(comm, messages, activity);
  }

  Devices& devices;
  Transport& transport;
  const Placement& placement;
  const GroupComm& comm;
  /// Names the operation in error messages.
  Activity activity;
};

/// Allocates the outputs of this process's ranks, and queues the collective as point-to-point
/// messages.
void queue_collective(const CommContext& context, const internal::MatchedCollective& collective);

}  // namespace twinrank::cuda
