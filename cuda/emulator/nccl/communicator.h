#pragma once

// One rank of an emulated NCCL communicator. A *group* is the calls between ncclGroupStart and
// ncclGroupEnd, and each group becomes one kernel on a stream. Ranks exchange data through
// *mailboxes*. A mailbox is a named slot for one message, in memory or, between processes, in a
// file.

#include <nccl.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "nccl/mailbox.h"
#include "runtime/machine.h"

namespace twinrank::emulator {

/// One ncclSend or ncclRecv.
struct Transfer {
  bool sends = false;
  int peer = 0;
  Address buffer = 0;
  std::size_t size_bytes = 0;
};

class Communicator {
 public:
  /// Announces this rank to its peers. The rank belongs to the current device.
  Communicator(std::string id, int size, int rank, bool is_blocking);

  int size() const { return size_; }
  bool is_blocking() const { return is_blocking_; }
  /// The reason that initialisation failed, or an empty string.
  const std::string& failure() const { return failure_; }

  /// Adds a transfer to the open group. Throws Violation if the call breaks one of NCCL's rules.
  void add(const Transfer& transfer, Stream& stream);
  /// Ends the open group. A non-blocking communicator queues the group's kernel only after a few
  /// calls of `poll`, which catches a program that does not poll.
  void end_group();
  /// Implements ncclCommGetAsyncError.
  ncclResult_t poll();

  /// Makes the communicator's kernels finish at once, without completing their transfers.
  void abort();
  /// Throws Violation if work is still queued.
  void destroy();

 private:
  class Kernel;

  /// The mailbox in which `rank` announces its process, GPU and host when it joins.
  Mailbox info_mailbox(int rank) const;
  /// Reads the announcements that have arrived, without waiting. Returns true once every rank has
  /// joined, even if that sets `failure_`.
  bool try_join();
  /// Queues the group's kernel on its stream, behind the device's previous NCCL kernel.
  void launch();
  /// The mailbox for this transfer's message. Each call advances `messages_so_far_`.
  Mailbox next_mailbox(const Transfer& transfer);

  std::string id_;
  int size_;
  int rank_;
  int device_ = current_device();
  bool is_blocking_;
  /// Whether the communicator has been destroyed or aborted.
  bool has_ended_ = false;
  std::string failure_;
  /// For each rank that has joined so far, whether it is in another process.
  std::vector<bool> is_remote_;

  /// The open group's transfers, and the stream that they were given.
  std::vector<Transfer> group_;
  Stream* group_stream_ = nullptr;
  /// Above 0 while a non-blocking group has ended and its kernel is not yet queued.
  int polls_until_launch_ = 0;
  /// The kernels that are queued and have not finished.
  int running_kernels_ = 0;
  /// Message counts by (`Transfer::sends`, `Transfer::peer`). NCCL has no tags, so sends and
  /// receives match in order.
  std::map<std::pair<bool, int>, std::uint64_t> messages_so_far_;
};

}  // namespace twinrank::emulator
