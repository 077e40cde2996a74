#include "interpreter/global_memory.h"

#include <fmt/format.h>

#include "settings.h"

namespace twinrank::emulator {
namespace {

/// Wide enough that an offset which has wrapped at 32 bits falls in it.
constexpr Address kGapBytes = Address{1} << 36;
constexpr Address kAlignmentBytes = 256;

const char* verb(bool writes) { return writes ? "writes" : "reads"; }

}  // namespace

void Allocation::note_use(const Actor& actor, Interval interval, bool writes) {
  if (interval.empty()) return;
  for (const Use& use : uses_) {
    const Interval both{std::max(use.interval.first, interval.first),
                        std::min(use.interval.end, interval.end)};
    if (!both.empty() && (writes || use.writes) && !actor.follows(use.stream, use.item)) {
      throw Violation(fmt::format(
          "a race between streams: {} on stream {} {} bytes {} to {} of an allocation of {}, which "
          "{} on stream {} {}, and no event orders them",
          actor.name, actor.stream, verb(writes), both.first, both.end, bytes.size(), use.name,
          use.stream, verb(use.writes)));
    }
  }
  // Whatever conflicts with a use that this one follows and covers conflicts with this one too.
  std::erase_if(uses_, [&](const Use& use) {
    return (writes || !use.writes) && actor.follows(use.stream, use.item) &&
           use.interval.first >= interval.first && use.interval.end <= interval.end;
  });
  uses_.push_back({actor.name, actor.stream, actor.clock[actor.stream], interval, writes});
}

Address GlobalMemory::allocate(int device, std::size_t size_bytes) {
  const Address base = next_;
  next_ += kGapBytes + (size_bytes / kAlignmentBytes * kAlignmentBytes) + kAlignmentBytes;
  allocations_.try_emplace(base, device, base, size_bytes);
  used_bytes_[device] += size_bytes;
  return base;
}

void GlobalMemory::free(const Actor& actor, Address base) {
  Allocation& allocation = find_base(actor.device, base);
  allocation.note_use(actor, {0, allocation.bytes.size()}, true);
  used_bytes_[actor.device] -= allocation.bytes.size();
  allocations_.erase(base);
}

Allocation& GlobalMemory::find(int device, Address address, std::size_t size_bytes) {
  const auto next = allocations_.upper_bound(address + (kGapBytes / 2));
  const auto nearest = next == allocations_.begin() ? allocations_.end() : std::prev(next);
  if (nearest == allocations_.end() ||
      address >= nearest->first + nearest->second.bytes.size() + (kGapBytes / 2)) {
    throw Violation(
        fmt::format("address {:#x} is in no allocation: it was freed, or is the host's", address));
  }
  Allocation& allocation = nearest->second;
  if (allocation.device != device) {
    throw Violation(fmt::format("another device's pointer: GPU {} uses memory of GPU {}", device,
                                allocation.device));
  }
  const auto offset = static_cast<std::int64_t>(address - allocation.base);
  if (offset < 0 || offset + size_bytes > allocation.bytes.size()) {
    throw Violation(fmt::format("out of bounds: {} bytes at offset {} of an allocation of {}",
                                size_bytes, offset, allocation.bytes.size()));
  }
  return allocation;
}

Allocation& GlobalMemory::find_base(int device, Address base) {
  Allocation& allocation = find(device, base, 0);
  if (allocation.base != base)
    throw Violation("a pointer into the middle of an allocation is freed");
  return allocation;
}

std::byte* GlobalMemory::use(const Actor& actor, Address address, std::size_t size_bytes,
                             bool writes) {
  if (size_bytes == 0) return nullptr;
  Allocation& allocation = find(actor.device, address, size_bytes);
  const std::uint64_t offset = address - allocation.base;
  allocation.note_use(actor, {offset, offset + size_bytes}, writes);
  return allocation.bytes.data() + offset;
}

void KernelMemory::look_up(Address address, std::size_t size_bytes) {
  Allocation& allocation = memory_->find(actor_->device, address, size_bytes);
  last_ = &footprints_.try_emplace(allocation.base, Footprint{&allocation}).first->second;
}

void KernelMemory::note_uses() const {
  for (const auto& [base, footprint] : footprints_) {
    footprint.allocation->note_use(*actor_, footprint.read, false);
    footprint.allocation->note_use(*actor_, footprint.written, true);
  }
}

}  // namespace twinrank::emulator
