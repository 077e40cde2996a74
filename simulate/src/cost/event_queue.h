#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "cost/picoseconds.h"

namespace twinrank::simulate {

struct Event {
  enum class Kind : std::uint8_t { compute_ends, communication_ends, flow_ends, rates_expire };

  Picoseconds time;
  std::uint32_t subject;
  Kind kind;
};

/// A radix heap. An event is filed by the highest bit in which its time differs from now, so ranks
/// that move in step cost almost nothing, and the rest is read in order from memory.
class EventQueue {
 public:
  Picoseconds now() const { return now_; }

  /// It must not be in the past.
  void push(const Event& event) {
    const auto bucket =
        std::bit_width(static_cast<std::uint64_t>(event.time.count() ^ now_.count()));
    buckets_[bucket].push_back(event);
    used_buckets_ |= std::uint64_t{1} << bucket;
  }

  /// An event that is due now. Their order is arbitrary.
  std::optional<Event> take() {
    std::vector<Event>& due = buckets_.front();
    if (due.empty()) return std::nullopt;
    const Event event = due.back();
    due.pop_back();
    return event;
  }

  /// Moves on to the next event's time, and says whether there is one. It shows `foresee` some of
  /// the events that come soon after.
  template <typename Foresee>
  bool advance(const Foresee& foresee) {
    constexpr std::size_t kLeastForeseen = 24;
    constexpr std::size_t kMostForeseen = 96;
    if (!buckets_.front().empty()) return true;
    used_buckets_ &= ~std::uint64_t{1};
    if (used_buckets_ == 0) return false;
    std::vector<Event>& nearest = buckets_[std::countr_zero(used_buckets_)];
    used_buckets_ &= used_buckets_ - 1;
    now_ = std::ranges::min(nearest, {}, &Event::time).time;
    if (nearest.size() >= kLeastForeseen && nearest.size() <= kMostForeseen)
      std::ranges::for_each(nearest, foresee);
    for (const Event& event : nearest) push(event);
    nearest.clear();
    return true;
  }

 private:
  Picoseconds now_{};
  std::array<std::vector<Event>, 64> buckets_;
  std::uint64_t used_buckets_ = 0;
};

}  // namespace twinrank::simulate
