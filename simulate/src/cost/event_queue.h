#pragma once

// The discrete-event simulation's clock and its queue of future events.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "cost/picoseconds.h"

namespace twinrank::simulate {

struct Event {
  /// `rates_expire` means that a set of flows must be solved again (see network/flows.h).
  /// `host_issues` means that a stream's next step, which was ready, has now been launched.
  enum class Kind : std::uint8_t {
    compute_ends,
    communication_ends,
    host_issues,
    flow_ends,
    rates_expire
  };

  Picoseconds time;
  /// The id of the stream or flow that the event is about, or for `rates_expire` the solve's
  /// number.
  std::uint32_t subject;
  Kind kind;
};

/// A radix heap: a priority queue for times that never go backwards. Bucket 0 holds the events that
/// are due now. Bucket b holds the events whose highest bit that differs from now is bit b - 1.
/// Ranks that run in lockstep have many events with one timestamp, and those need no sorting here.
/// Buckets are also read sequentially, where a binary heap would miss the cache.
class EventQueue {
 public:
  Picoseconds now() const { return now_; }

  /// The event's time must not be before `now`.
  void push(const Event& event) {
    const auto bucket =
        std::bit_width(static_cast<std::uint64_t>(event.time.count() ^ now_.count()));
    buckets_[bucket].push_back(event);
    used_buckets_ |= std::uint64_t{1} << bucket;
  }

  /// Removes and returns an event that is due now, if there is one. Callers must not rely on the
  /// order.
  std::optional<Event> take() {
    std::vector<Event>& due = buckets_.front();
    if (due.empty()) return std::nullopt;
    const Event event = due.back();
    due.pop_back();
    return event;
  }

  /// Moves `now` to the earliest event's time. Returns false if the queue is empty.
  /// `prefetch_event` is called on some of the upcoming events, so that the caller can prefetch
  /// their data.
  template <typename PrefetchEvent>
  bool advance(const PrefetchEvent& prefetch_event) {
    // In a smaller bucket the events come too soon for a prefetch to help. In a larger one, the
    // prefetched data would leave the cache before its use.
    constexpr std::size_t kMinPrefetched = 24;
    constexpr std::size_t kMaxPrefetched = 96;
    if (!buckets_.front().empty()) return true;
    used_buckets_ &= ~std::uint64_t{1};
    if (used_buckets_ == 0) return false;
    std::vector<Event>& nearest = buckets_[std::countr_zero(used_buckets_)];
    used_buckets_ &= used_buckets_ - 1;
    now_ = std::ranges::min(nearest, {}, &Event::time).time;
    if (nearest.size() >= kMinPrefetched && nearest.size() <= kMaxPrefetched)
      std::ranges::for_each(nearest, prefetch_event);
    // Relative to the new `now`, each of these events belongs in a lower bucket.
    for (const Event& event : nearest) push(event);
    nearest.clear();
    return true;
  }

 private:
  Picoseconds now_{};
  std::array<std::vector<Event>, 64> buckets_;
  /// Bit b is set if bucket b may hold events.
  std::uint64_t used_buckets_ = 0;
};

}  // namespace twinrank::simulate
