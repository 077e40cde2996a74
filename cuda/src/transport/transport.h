#pragma once

// Moves bytes between ranks: by NCCL from one GPU to another, and by a copy within one.
//
// Every process is given every message in the same order, and queues its own part of them. So all
// GPUs launch NCCL's kernels in one order, and a send is never queued without its receive.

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

/// Where a message starts or ends. On another process's GPU it has no memory.
struct Place {
  Place at(std::int64_t offset_bytes) const {
    return {gpu, memory ? Storage(memory, memory.get() + offset_bytes) : Storage()};
  }

  int gpu = 0;
  Storage memory;
};

struct Message {
  Place from, to;
  std::int64_t size_bytes = 0;
};

/// What a group communicates through. NCCL's ranks are the group's GPUs, not its members.
struct Channel {
  struct Port {
    cudaStream_t stream = nullptr;
    /// Null where the whole group is on one GPU.
    ncclComm_t communicator = nullptr;
  };

  /// In ascending order.
  std::vector<int> gpus;
  /// For the local ones.
  std::map<int, Port> ports;
};

class Transport {
 public:
  Transport(Devices& devices, Team& team, Watch& watch, std::string nccl_path);
  ~Transport() { abort(); }
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  /// It is made at its first use, and lasts for later runs.
  Channel& channel_for(const internal::GroupIdentity& group, const Placement& placement);

  /// Queues the messages on the channel's streams, as one NCCL group.
  void move(const Channel& channel, std::span<const Message> messages, const Activity& activity);

  /// Ends the communicators once nothing is queued.
  void close();
  /// Ends them whatever they wait for, which lets their streams go on.
  void abort() noexcept;

 private:
  struct Key {
    std::string group_name;
    bool own_stream;
    std::vector<int> gpus;

    std::strong_ordering operator<=>(const Key&) const = default;
  };

  const Nccl& nccl();
  void make_room_for_nccl(const Channel& channel);
  void connect(Channel& channel);
  void copy(const Channel& channel, const Message& message);
  ncclResult_t post(const Channel& channel, const Message& message);
  void end_group(const Channel& channel, ncclResult_t first_failure, const Activity& activity);
  bool is_ready(ncclComm_t communicator, const Activity& activity);

  Devices* devices_;
  Team* team_;
  Watch* watch_;
  std::string nccl_path_;
  std::optional<Nccl> nccl_;
  std::map<Key, Channel> channels_;
  std::vector<ncclComm_t> communicators_;
  std::set<std::tuple<const Channel*, int, int>> connected_pairs_;
};

}  // namespace twinrank::cuda
