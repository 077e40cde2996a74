// One rank of an emulated NCCL communicator: joining the other ranks, checking NCCL's rules for
// groups, and moving each message through a Mailbox, which is a named slot in memory or in a file.

#include "nccl/communicator.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace twinrank::emulator {
namespace {

/// What a rank publishes to its peers when it joins the communicator.
struct PeerInfo {
  pid_t process;
  int size;
  int gpu;
  std::size_t host;
};

/// As in NCCL, processes with different values of NCCL_HOSTID count as being on different hosts.
PeerInfo own_info(int size, int device) {
  const char* host = std::getenv("NCCL_HOSTID");
  return {.process = getpid(),
          .size = size,
          .gpu = machine().devices[device],
          .host = std::hash<std::string_view>()(host != nullptr ? host : "")};
}

/// The last NCCL kernel queued on each device. NCCL does not promise that two of its kernels can
/// run concurrently, so the emulator never lets them.
std::map<int, StreamPoint>& last_kernels() {
  // Never destroyed, since programs may call NCCL from their own static destructors.
  static auto& kernels = *new std::map<int, StreamPoint>;
  return kernels;
}

}  // namespace

/// One group's transfers, which progress concurrently. A send completes only once it has been
/// received, so a program cannot rely on buffering.
class Communicator::Kernel {
 public:
  explicit Kernel(Communicator& owner) : owner_(&owner) {
    for (const Transfer& transfer : owner.group_)
      pending_.push_back({transfer, owner.next_mailbox(transfer)});
    ++owner.running_kernels_;
  }

  /// The scheduler calls this function until it returns `finished`. The first call posts every
  /// send. Each call then takes the messages that have arrived, and retires each send whose mailbox
  /// the receiver has emptied.
  Progress attempt(const StreamOp& stream_op) {
    if (owner_->has_ended_) return Progress::finished;
    const bool is_first_attempt = !std::exchange(has_started_, true);
    for (const auto& [transfer, mailbox] : pending_) {
      if (!is_first_attempt || !transfer.sends) continue;
      mailbox.put(
          {machine().memory.use(stream_op, transfer.buffer, transfer.size_bytes, /*writes=*/false),
           transfer.size_bytes});
    }
    const std::size_t done = std::erase_if(pending_, [&](const PendingTransfer& each) {
      return each.transfer.sends ? !each.mailbox.has_message() : receive(each, stream_op);
    });
    if (!pending_.empty()) return is_first_attempt || done > 0 ? Progress::some : Progress::none;
    --owner_->running_kernels_;
    return Progress::finished;
  }

  std::string describe_wait() const {
    const Transfer& first = pending_.front().transfer;
    return fmt::format("as rank {}, to {} {} bytes {} rank {}", owner_->rank_,
                       first.sends ? "send" : "receive", first.size_bytes,
                       first.sends ? "to" : "from", first.peer);
  }

 private:
  struct PendingTransfer {
    Transfer transfer;
    Mailbox mailbox;
  };

  /// Copies the message to the receive buffer, or returns false if the message has not arrived.
  bool receive(const PendingTransfer& pending, const StreamOp& stream_op) const {
    const auto& [transfer, mailbox] = pending;
    if (!mailbox.has_message()) return false;
    const std::vector<std::byte> bytes = mailbox.read();
    if (bytes.size() != transfer.size_bytes) {
      throw Violation(
          fmt::format("a count mismatch: rank {} sends {} bytes, and rank {} expects {}",
                      transfer.peer, bytes.size(), owner_->rank_, transfer.size_bytes));
    }
    std::ranges::copy(
        bytes, machine().memory.use(stream_op, transfer.buffer, bytes.size(), /*writes=*/true));
    mailbox.clear();
    return true;
  }

  Communicator* owner_;
  std::vector<PendingTransfer> pending_;
  bool has_started_ = false;
};

Communicator::Communicator(std::string id, int size, int rank, bool is_blocking)
    : id_(std::move(id)), size_(size), rank_(rank), is_blocking_(is_blocking) {
  if (info_mailbox(rank).has_message())
    throw Violation(fmt::format("rank {} joins a communicator twice", rank));
  const PeerInfo own = own_info(size_, device_);
  info_mailbox(rank).put(std::as_bytes(std::span(&own, 1)));
}

// This mailbox is always a file, because which ranks are in this process is not yet known.
Mailbox Communicator::info_mailbox(int rank) const {
  return {fmt::format("{}-seat-{}", id_, rank), /*crosses_processes=*/true};
}

// As in NCCL, two ranks on the same GPU of the same host are an error.
bool Communicator::try_join() {
  const PeerInfo own = own_info(size_, device_);
  while (std::ssize(is_remote_) < size_) {
    const auto rank = static_cast<int>(is_remote_.size());
    if (!info_mailbox(rank).has_message()) return false;
    PeerInfo other{};
    std::memcpy(&other, info_mailbox(rank).read().data(), sizeof other);
    if (other.size != size_) throw Violation("the ranks of a communicator disagree about its size");
    if (rank != rank_ && other.gpu == own.gpu && other.host == own.host) {
      failure_ = fmt::format("ranks {} and {} are both on GPU {}", rank_, rank, own.gpu);
    }
    is_remote_.push_back(other.process != own.process);
    if (is_remote_.back()) machine().work_in_background();
  }
  return true;
}

void Communicator::add(const Transfer& transfer, Stream& stream) {
  if (has_ended_ || !failure_.empty())
    throw Violation("a communicator is used after it was destroyed or aborted");
  if (std::ssize(is_remote_) < size_ || polls_until_launch_ > 0) {
    throw Violation(
        "a non-blocking communicator is used before ncclCommGetAsyncError returns ncclSuccess");
  }
  if (stream.device != device_) {
    throw Violation(fmt::format("a communicator of GPU {} is given a stream of GPU {}", device_,
                                stream.device));
  }
  if (!group_.empty() && group_stream_ != &stream) {
    throw Violation("one communicator on two streams of a group is not emulated");
  }
  group_stream_ = &stream;
  group_.push_back(transfer);
}

void Communicator::end_group() {
  if (group_.empty()) return;
  const auto count_with_self = [&](bool sends) {
    return std::ranges::count_if(
        group_, [&](const Transfer& each) { return each.peer == rank_ && each.sends == sends; });
  };
  if (count_with_self(true) != count_with_self(false)) {
    throw Violation(
        fmt::format("rank {} sends to itself, and the receive is not in the same group", rank_));
  }
  if (is_blocking_) {
    launch();
  } else {
    // A random 1 to 3 polls pass before the launch, so a program cannot rely on a single poll.
    polls_until_launch_ = 1 + machine().scheduler.random_below(3);
    ++group_stream_->pending_nccl_launches;
  }
}

ncclResult_t Communicator::poll() {
  if (has_ended_) throw Violation("a communicator is used after it was destroyed or aborted");
  if (!try_join()) return ncclInProgress;
  if (!failure_.empty()) return ncclInvalidUsage;
  if (polls_until_launch_ == 0) return ncclSuccess;
  if (--polls_until_launch_ > 0) return ncclInProgress;
  --group_stream_->pending_nccl_launches;
  launch();
  return ncclSuccess;
}

void Communicator::launch() {
  const auto kernel = std::make_shared<Kernel>(*this);
  Work work{"an NCCL kernel",
            [kernel](const StreamOp& stream_op) { return kernel->attempt(stream_op); },
            [kernel] { return kernel->describe_wait(); }};
  StreamPoint& last = last_kernels()[device_];
  work.after.push_back(last);
  last = machine().scheduler.enqueue(*group_stream_, std::move(work));
  group_.clear();
}

// The nth send from one rank to another and the nth matching receive compute the same name.
Mailbox Communicator::next_mailbox(const Transfer& transfer) {
  const std::uint64_t number = messages_so_far_[{transfer.sends, transfer.peer}]++;
  const int sender = transfer.sends ? rank_ : transfer.peer;
  const int receiver = transfer.sends ? transfer.peer : rank_;
  return {fmt::format("{}-{}-{}-{}", id_, sender, receiver, number), is_remote_[transfer.peer]};
}

void Communicator::abort() {
  if (std::exchange(polls_until_launch_, 0) > 0) --group_stream_->pending_nccl_launches;
  has_ended_ = true;
}

void Communicator::destroy() {
  if (has_ended_) throw Violation("a communicator is used after it was destroyed or aborted");
  if (running_kernels_ > 0 || polls_until_launch_ > 0) {
    throw Violation("a communicator is destroyed while its work is still queued");
  }
  has_ended_ = true;
}

}  // namespace twinrank::emulator
