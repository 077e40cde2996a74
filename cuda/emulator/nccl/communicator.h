#pragma once

// One rank's end of an NCCL communicator, and the kernels that its groups become.

#include <nccl.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "nccl/mailbox.h"
#include "runtime/machine.h"

namespace twinrank::emulator {

struct Transfer {
  bool sends = false;
  int peer = 0;
  Address buffer = 0;
  std::size_t size_bytes = 0;
};

class Communicator {
 public:
  /// Announces this rank, on the current device.
  Communicator(std::string id, int size, int rank, bool is_blocking);

  int size() const { return size_; }
  bool is_blocking() const { return is_blocking_; }
  /// Why it failed, if it has.
  const std::string& failure() const { return failure_; }

  /// Adds to the group that is open. Throws Violation for a broken rule.
  void add(const Transfer& transfer, Stream& stream);
  /// Ends that group. Unless it blocks, the kernel is queued only after a few calls of `poll`.
  void end_group();
  ncclResult_t poll();

  /// Lets its kernels end at once, with their work undone.
  void abort();
  /// Throws Violation if work is still queued.
  void destroy();

 private:
  class Kernel;

  Mailbox seat(int rank) const;
  bool try_join();
  void launch();
  Mailbox next_mailbox(const Transfer& transfer);

  std::string id_;
  int size_;
  int rank_;
  int device_ = current_device();
  bool is_blocking_;
  bool has_ended_ = false;
  std::string failure_;
  /// For each rank that has joined so far, whether it is in another process.
  std::vector<bool> is_remote_;

  std::vector<Transfer> group_;
  Stream* group_stream_ = nullptr;
  int polls_until_launch_ = 0;
  int running_kernels_ = 0;
  /// By direction and peer. Messages match in order, and have no tags.
  std::map<std::pair<bool, int>, std::uint64_t> messages_so_far_;
};

}  // namespace twinrank::emulator
