#pragma once

// Streams. Nothing runs until the host asks for a result, and then in a seeded order that respects
// only what the program itself has ordered.

#include <deque>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "interpreter/global_memory.h"

namespace twinrank::emulator {

enum class Progress : std::uint8_t { none, some, finished };

/// Item `item` of stream `stream`, counted from 1.
struct Point {
  int stream = 0;
  std::uint32_t item = 0;
};

struct Work {
  /// It must outlive all memory, so it is a literal or a kernel's name.
  std::string_view name;
  /// Called until it has finished. Only NCCL's work needs more than one call.
  std::function<Progress(const Actor&)> attempt;
  /// For work that waits for a peer: what for.
  std::function<std::string()> describe_wait;
  /// What must finish first, without ordering memory.
  std::vector<Point> after;
};

struct Stream {
  struct Item {
    Work work;
    Actor actor;
  };

  int id = 0;
  int device = 0;
  /// Whether it takes turns with its device's default stream.
  bool is_blocking = false;
  bool is_default = false;
  /// NCCL groups that have ended, but whose kernels are not queued yet.
  int awaited_launches = 0;
  /// All that its next item will come after.
  VectorClock clock;
  std::deque<Item> items;
  std::uint32_t finished = 0;
};

void merge(VectorClock& into, const VectorClock& other);

class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed) : random_(seed) {}

  Stream& add_stream(int device, bool is_blocking);
  Stream& default_stream(int device);

  Point enqueue(Stream& stream, Work work);
  /// All that the next item of `stream` would come after.
  VectorClock position_of(Stream& stream);
  VectorClock position_of_device(int device) const;

  bool has_reached(const VectorClock& position) const;
  /// Runs work until `position` is reached or nothing can move, and says which.
  bool try_reach(const VectorClock& position);
  /// Throws Violation for a deadlock, which names `call` as what the host waits in.
  void reach(const VectorClock& position, std::string_view call);
  /// The host knows that `position` is reached, so all that it queues from now on comes after.
  void observe(const VectorClock& position) { merge(host_clock_, position); }
  /// Runs one item, if any can move.
  bool step();

  /// From now on, work that cannot move may only be waiting for another process.
  void expect_other_processes() { has_other_processes_ = true; }
  int random_below(int limit) { return static_cast<int>(random_() % limit); }

 private:
  bool can_start(const Stream& stream) const;
  [[noreturn]] void report_deadlock(std::string_view call) const;

  std::mt19937_64 random_;
  std::deque<Stream> streams_;
  /// Those that have items.
  std::vector<Stream*> busy_;
  VectorClock host_clock_;
  bool has_other_processes_ = false;
};

}  // namespace twinrank::emulator
