// Runs the work that is queued on the emulated streams, in a seeded random order. A *position* is a
// vector clock: for each stream, the number of its operations that come before that point.

#include "runtime/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "settings.h"

namespace twinrank::emulator {
namespace {

using namespace std::chrono_literals;

/// How long a blocking call waits for another process before it reports a deadlock.
constexpr auto kPeerTimeout = 120s;

}  // namespace

void merge(VectorClock& into, const VectorClock& other) {
  into.resize(std::max(into.size(), other.size()));
  for (std::size_t i = 0; i < other.size(); ++i) into[i] = std::max(into[i], other[i]);
}

Stream& Scheduler::add_stream(int device, bool is_blocking) {
  const auto id = static_cast<int>(streams_.size());
  return streams_.emplace_back(
      Stream{.id = id, .device = device, .is_blocking = is_blocking, .clock = VectorClock(id + 1)});
}

Stream& Scheduler::default_stream(int device) {
  for (Stream& stream : streams_) {
    if (stream.is_default && stream.device == device) return stream;
  }
  Stream& stream = add_stream(device, /*is_blocking=*/true);
  stream.is_default = true;
  return stream;
}

VectorClock Scheduler::position_of(Stream& stream) {
  if (stream.pending_nccl_launches > 0) {
    throw Violation(fmt::format(
        "stream {} is used while a non-blocking NCCL group has yet to queue its kernel there; poll "
        "ncclCommGetAsyncError first",
        stream.id));
  }
  merge(stream.clock, host_clock_);
  // The legacy default stream and the device's other blocking streams wait for each other.
  for (const Stream& other : streams_) {
    if (!stream.is_blocking) break;
    if (other.device == stream.device && other.is_blocking &&
        (other.is_default || stream.is_default)) {
      merge(stream.clock, other.clock);
    }
  }
  return stream.clock;
}

VectorClock Scheduler::position_of_device(int device) const {
  VectorClock position;
  for (const Stream& stream : streams_) {
    if (stream.device == device) merge(position, stream.clock);
  }
  return position;
}

StreamPoint Scheduler::enqueue(Stream& stream, Work work) {
  StreamOp stream_op{work.name, stream.device, stream.id, position_of(stream)};
  // The work must wait for every operation that it is ordered after and that has not finished yet.
  for (int other = 0; other < std::ssize(stream_op.clock); ++other) {
    if (stream_op.clock[other] > streams_[other].finished)
      work.after.push_back({.stream = other, .item = stream_op.clock[other]});
  }
  const StreamPoint point{stream.id, ++stream.clock[stream.id]};
  stream_op.clock[stream.id] = point.item;
  if (stream.items.empty()) busy_.push_back(&stream);
  stream.items.push_back({std::move(work), std::move(stream_op)});
  return point;
}

bool Scheduler::has_reached(const VectorClock& position) const {
  for (std::size_t i = 0; i < position.size(); ++i) {
    if (streams_[i].finished < position[i]) return false;
  }
  return true;
}

bool Scheduler::can_start(const Stream& stream) const {
  return std::ranges::all_of(stream.items.front().work.after, [&](const StreamPoint& point) {
    return streams_[point.stream].finished >= point.item;
  });
}

bool Scheduler::step() {
  // Tries the busy streams in turn, from a random one, until one of them makes progress.
  const std::size_t start = busy_.empty() ? 0 : random_() % busy_.size();
  for (std::size_t i = 0; i < busy_.size(); ++i) {
    Stream& stream = *busy_[(start + i) % busy_.size()];
    if (!can_start(stream)) continue;
    const auto& [work, stream_op] = stream.items.front();
    Progress progress = Progress::none;
    try {
      progress = work.attempt(stream_op);
    } catch (const Violation& problem) {
      throw Violation(
          fmt::format("{}\n  in {}, on GPU {}", problem.what(), work.name, stream.device));
    }
    if (progress == Progress::finished) {
      stream.items.pop_front();
      ++stream.finished;
      if (stream.items.empty()) std::erase(busy_, &stream);
    }
    if (progress != Progress::none) return true;
  }
  return false;
}

bool Scheduler::try_run_until(const VectorClock& position) {
  while (!has_reached(position)) {
    if (!step()) return false;
  }
  return true;
}

void Scheduler::run_until(const VectorClock& position, std::string_view call) {
  const auto deadline = std::chrono::steady_clock::now() + kPeerTimeout;
  while (!try_run_until(position)) {
    if (!has_other_processes_ || std::chrono::steady_clock::now() > deadline) report_deadlock(call);
    std::this_thread::sleep_for(1ms);
  }
}

void Scheduler::report_deadlock(std::string_view call) const {
  std::string message = fmt::format("deadlock: the host waits in {}, and no stream can move", call);
  for (const Stream& stream : streams_) {
    if (stream.items.empty()) continue;
    const Work& work = stream.items.front().work;
    message +=
        fmt::format("\n  GPU {}, stream {}: {} waits {}", stream.device, stream.id, work.name,
                    can_start(stream) ? work.describe_wait() : "for another stream");
  }
  throw Violation(
      message +
      "\nPut sends and receives that must progress together in one group, and launch on "
      "communicators in one order on every GPU.");
}

}  // namespace twinrank::emulator
