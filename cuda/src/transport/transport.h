#pragma once

// Moves bytes between ranks: with ncclSend and ncclRecv between GPUs, and with a device copy
// between ranks on the same GPU.
//
// Every process sees every message in the same order, and queues only its own ends of them. All
// GPUs therefore launch NCCL's kernels in the same order, and no send is queued without its
// receive.

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "device/devices.h"
#include "transport/nccl.h"

namespace twinrank::cuda {

/// The source or destination of a message. `memory` is null if the GPU belongs to another process.
struct DeviceBuffer {
  DeviceBuffer at(std::int64_t offset_bytes) const {
    return {gpu, memory ? Storage(memory, memory.get() + offset_bytes) : Storage()};
  }

  int gpu = 0;
  Storage memory;
};

struct Message {
  DeviceBuffer from, to;
  std::int64_t size_bytes = 0;
};

/// The NCCL communicator and the streams of one group of ranks. Several ranks can share a GPU, so
/// the communicator's NCCL ranks are the group's GPUs and not its members.
struct GroupComm {
  struct Endpoint {
    cudaStream_t stream = nullptr;
    /// Null if the whole group is on one GPU.
    ncclComm_t communicator = nullptr;
  };

  /// The group's GPUs in ascending order. A GPU's index here is its NCCL rank.
  std::vector<int> gpus;
  /// One endpoint for each of this process's GPUs in the group.
  std::map<int, Endpoint> endpoints;
};

/// Owns this process's NCCL communicators. Its destructor aborts any that were not closed.
class Transport {
 public:
  Transport(Devices& devices, ProcessSet& processes, Watchdog& watchdog, std::string nccl_path);
  ~Transport() { abort(); }
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  /// Creates the group's communicator at its first use, and keeps it for later runs.
  GroupComm& comm_for(const internal::GroupIdentity& group, const Placement& placement);

  /// Queues the messages on the group's streams, as one NCCL group. `activity` names the work in
  /// progress, for error messages.
  void exchange(const GroupComm& comm, std::span<const Message> messages, const Activity& activity);

  /// Destroys the communicators. No work may still be queued on them.
  void close();
  /// Aborts the communicators, which ends any NCCL kernel that is waiting for a peer.
  void abort() noexcept;

 private:
  /// Identifies a communicator. `own_stream` is true for a group that has its own stream, and does
  /// not use its GPUs' shared communication stream.
  struct Key {
    std::string group_name;
    bool own_stream;
    std::vector<int> gpus;

    std::strong_ordering operator<=>(const Key&) const = default;
  };

  const Nccl& nccl();
  void drain_and_trim(const GroupComm& comm);
  void connect(GroupComm& comm);
  void copy(const GroupComm& comm, const Message& message);
  ncclResult_t post(const GroupComm& comm, const Message& message);
  void end_group(const GroupComm& comm, ncclResult_t first_failure, const Activity& activity);
  bool is_ready(ncclComm_t communicator, const Activity& activity);

  Devices* devices_;
  ProcessSet* processes_;
  Watchdog* watchdog_;
  std::string nccl_path_;
  std::optional<Nccl> nccl_;
  std::map<Key, GroupComm> comms_;
  std::vector<ncclComm_t> communicators_;
  /// The (group, source GPU, destination GPU) triples that have carried a message.
  std::set<std::tuple<const GroupComm*, int, int>> connected_pairs_;
};

}  // namespace twinrank::cuda
