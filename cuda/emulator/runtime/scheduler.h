#pragma once

// Schedules the work on the emulator's streams. Nothing runs until the host waits for a result.
// Work then runs in a seeded random order that respects only the program's own synchronisation, so
// a missing dependency shows up.
//
// A *position* is a VectorClock: for each stream, the number of its operations that come before
// that point.

#include <deque>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "interpreter/global_memory.h"

namespace twinrank::emulator {

/// How far one attempt advanced a piece of work.
enum class Progress : std::uint8_t { none, some, finished };

/// Operation number `item` of stream `stream`, counted from 1.
struct StreamPoint {
  int stream = 0;
  std::uint32_t item = 0;
};

/// One queued operation, such as a kernel, a copy or a free.
struct Work {
  /// The race detector keeps this view, so it must be a string literal or a kernel's name.
  std::string_view name;
  /// Called repeatedly until it returns `finished`. Only NCCL's kernels need more than one call.
  std::function<Progress(const StreamOp&)> attempt;
  /// Says what the work is waiting for, in a deadlock report. Only NCCL's kernels set this
  /// function.
  std::function<std::string()> describe_wait;
  /// Work that must finish first. These edges constrain the schedule, but the race detector does
  /// not count them as synchronisation.
  std::vector<StreamPoint> after;
};

struct Stream {
  struct Item {
    Work work;
    StreamOp stream_op;
  };

  int id = 0;
  int device = 0;
  /// Whether the stream synchronises with its device's legacy default stream.
  bool is_blocking = false;
  bool is_default = false;
  /// The number of non-blocking NCCL groups that have ended, but have not queued their kernels here
  /// yet.
  int pending_nccl_launches = 0;
  /// Everything that the stream's next operation will be ordered after.
  VectorClock clock;
  /// The unfinished operations, oldest first.
  std::deque<Item> items;
  /// The number of operations that have finished.
  std::uint32_t finished = 0;
};

/// Takes the elementwise maximum of two clocks.
void merge(VectorClock& into, const VectorClock& other);

class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed) : random_(seed) {}

  Stream& add_stream(int device, bool is_blocking);
  Stream& default_stream(int device);

  StreamPoint enqueue(Stream& stream, Work work);
  /// Everything that the next operation on `stream` would be ordered after.
  VectorClock position_of(Stream& stream);
  /// The position after all work that has been queued on the device.
  VectorClock position_of_device(int device) const;

  bool has_reached(const VectorClock& position) const;
  /// Runs work until `position` is reached or no stream can move. Returns whether it was reached.
  bool try_run_until(const VectorClock& position);
  /// The same, but a deadlock throws a Violation, which names `call` as the host's blocking call.
  void run_until(const VectorClock& position, std::string_view call);
  /// Records that the host has waited for `position`, so all work queued later is ordered after it.
  void observe(const VectorClock& position) { merge(host_clock_, position); }
  /// Advances one operation on a randomly chosen stream. Returns false if no stream can move.
  bool step();

  /// After this call, stuck work is not at once a deadlock, since it may be waiting for another
  /// process.
  void expect_other_processes() { has_other_processes_ = true; }
  int random_below(int limit) { return static_cast<int>(random_() % limit); }

 private:
  bool can_start(const Stream& stream) const;
  [[noreturn]] void report_deadlock(std::string_view call) const;

  std::mt19937_64 random_;
  std::deque<Stream> streams_;
  /// The streams that have unfinished work.
  std::vector<Stream*> busy_;
  /// Everything that the host has waited for.
  VectorClock host_clock_;
  bool has_other_processes_ = false;
};

}  // namespace twinrank::emulator
