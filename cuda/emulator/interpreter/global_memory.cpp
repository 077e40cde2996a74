// The emulated GPUs' allocations, the checks of each access's bounds, and the detector of races
// between streams.

#include "interpreter/global_memory.h"

#include <fmt/format.h>

#include "settings.h"

namespace twinrank::emulator {
namespace {

/// The unmapped space between allocations. An index that overflowed 32 bits still lands in the gap.
constexpr Address kGapBytes = Address{1} << 36;
/// The alignment that cudaMalloc guarantees.
constexpr Address kAlignmentBytes = 256;

const char* verb(bool writes) { return writes ? "writes" : "reads"; }

}  // namespace

void Allocation::record_use(const StreamOp& stream_op, Interval interval, bool writes) {
  if (interval.empty()) return;
  for (const Use& use : uses_) {
    const Interval overlap{std::max(use.interval.first, interval.first),
                           std::min(use.interval.end, interval.end)};
    if (!overlap.empty() && (writes || use.writes) && !stream_op.follows(use.stream, use.item)) {
      throw Violation(fmt::format(
          "a race between streams: {} on stream {} {} bytes {} to {} of an allocation of {}, which "
          "{} on stream {} {}, and no event orders them",
          stream_op.name, stream_op.stream, verb(writes), overlap.first, overlap.end, bytes.size(),
          use.name, use.stream, verb(use.writes)));
    }
  }
  // An earlier use can be forgotten if the new use is ordered after it and covers it, because any
  // later conflict with the earlier use is also a conflict with the new one.
  std::erase_if(uses_, [&](const Use& use) {
    return (writes || !use.writes) && stream_op.follows(use.stream, use.item) &&
           use.interval.first >= interval.first && use.interval.end <= interval.end;
  });
  uses_.push_back({.name = stream_op.name,
                   .stream = stream_op.stream,
                   .item = stream_op.clock[stream_op.stream],
                   .interval = interval,
                   .writes = writes});
}

Address GlobalMemory::allocate(int device, std::size_t size_bytes) {
  const Address base = next_;
  next_ += kGapBytes + (size_bytes / kAlignmentBytes * kAlignmentBytes) + kAlignmentBytes;
  allocations_.try_emplace(base, device, base, size_bytes);
  used_bytes_[device] += size_bytes;
  return base;
}

void GlobalMemory::free(const StreamOp& stream_op, Address base) {
  Allocation& allocation = find_base(stream_op.device, base);
  allocation.record_use(stream_op, {0, allocation.bytes.size()}, /*writes=*/true);
  used_bytes_[stream_op.device] -= allocation.bytes.size();
  allocations_.erase(base);
}

Allocation& GlobalMemory::find(int device, Address address, std::size_t size_bytes) {
  // Finds the allocation within half a gap of the address, so that an overrun in either direction
  // is reported against that allocation.
  const auto next = allocations_.upper_bound(address + (kGapBytes / 2));
  const auto nearest = next == allocations_.begin() ? allocations_.end() : std::prev(next);
  if (nearest == allocations_.end() ||
      address >= nearest->first + nearest->second.bytes.size() + (kGapBytes / 2)) {
    throw Violation(fmt::format(
        "address {:#x} is in no allocation: the memory was freed, or the pointer is a host pointer",
        address));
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
  Allocation& allocation = find(device, base, /*size_bytes=*/0);
  if (allocation.base != base)
    throw Violation("a pointer into the middle of an allocation is freed");
  return allocation;
}

std::byte* GlobalMemory::use(const StreamOp& stream_op, Address address, std::size_t size_bytes,
                             bool writes) {
  if (size_bytes == 0) return nullptr;
  Allocation& allocation = find(stream_op.device, address, size_bytes);
  const std::uint64_t offset = address - allocation.base;
  allocation.record_use(stream_op, {offset, offset + size_bytes}, writes);
  return allocation.bytes.data() + offset;
}

void KernelMemory::look_up(Address address, std::size_t size_bytes) {
  Allocation& allocation = memory_->find(stream_op_->device, address, size_bytes);
  last_ = &footprints_.try_emplace(allocation.base, Footprint{&allocation}).first->second;
}

void KernelMemory::record_uses() const {
  for (const auto& [base, footprint] : footprints_) {
    footprint.allocation->record_use(*stream_op_, footprint.read, /*writes=*/false);
    footprint.allocation->record_use(*stream_op_, footprint.written, /*writes=*/true);
  }
}

}  // namespace twinrank::emulator
