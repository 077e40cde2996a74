#pragma once

// The GPUs' memory. Its addresses are made up and never reused, so the host cannot dereference one,
// and neither an overrun nor a stale pointer can land in another allocation.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

namespace twinrank::emulator {

using Address = std::uint64_t;

/// Fresh memory holds it: NaN in every floating type, and -1 as an integer.
constexpr std::byte kPoison{0xff};

/// For each stream, how many of its items are known to come before.
using VectorClock = std::vector<std::uint32_t>;

/// One item of one stream: a kernel, a copy, an allocation.
struct Actor {
  bool follows(int other_stream, std::uint32_t item) const {
    return other_stream < std::ssize(clock) && clock[other_stream] >= item;
  }

  std::string_view name;
  int device = 0;
  int stream = 0;
  /// It counts the item itself.
  VectorClock clock;
};

/// Offsets in an allocation.
struct Interval {
  bool empty() const { return first >= end; }

  std::uint64_t first = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t end = 0;
};

class Allocation {
 public:
  Allocation(int on_device, Address start, std::size_t size_bytes)
      : device(on_device), base(start), bytes(size_bytes, kPoison) {}

  /// Throws Violation if an earlier use conflicts with this one, and nothing orders the two.
  void note_use(const Actor& actor, Interval interval, bool writes);

  int device;
  Address base;
  std::vector<std::byte> bytes;

 private:
  struct Use {
    std::string_view name;
    int stream;
    std::uint32_t item;
    Interval interval;
    bool writes;
  };

  std::vector<Use> uses_;
};

class GlobalMemory {
 public:
  Address allocate(int device, std::size_t size_bytes);
  /// Freeing counts as a write.
  void free(const Actor& actor, Address base);
  std::uint64_t used_bytes(int device) { return used_bytes_[device]; }

  /// These throw Violation unless the bytes lie in one allocation of that device.
  Allocation& find(int device, Address address, std::size_t size_bytes);
  Allocation& find_base(int device, Address base);
  /// Also notes the use.
  std::byte* use(const Actor& actor, Address address, std::size_t size_bytes, bool writes);

 private:
  std::map<Address, Allocation> allocations_;
  std::map<int, std::uint64_t> used_bytes_;
  /// Beyond what the host's processor can address.
  Address next_ = Address{1} << 60;
};

/// One kernel's way to global memory. It keeps only the span of what the kernel read and wrote in
/// each allocation, so kernels on two streams must not interleave within one.
class KernelMemory {
 public:
  KernelMemory(GlobalMemory& memory, const Actor& actor) : memory_(&memory), actor_(&actor) {}

  std::byte* at(Address address, std::size_t size_bytes, bool writes) {
    if (last_ == nullptr || !last_->holds(address, size_bytes)) look_up(address, size_bytes);
    const std::uint64_t offset = address - last_->allocation->base;
    Interval& span = writes ? last_->written : last_->read;
    span = {std::min(span.first, offset), std::max(span.end, offset + size_bytes)};
    return last_->allocation->bytes.data() + offset;
  }

  /// For when the kernel has ended.
  void note_uses() const;

 private:
  struct Footprint {
    bool holds(Address address, std::size_t size_bytes) const {
      const std::uint64_t offset = address - allocation->base;
      return offset < allocation->bytes.size() && size_bytes <= allocation->bytes.size() - offset;
    }

    Allocation* allocation;
    Interval read, written;
  };

  void look_up(Address address, std::size_t size_bytes);

  GlobalMemory* memory_;
  const Actor* actor_;
  std::map<Address, Footprint> footprints_;
  Footprint* last_ = nullptr;
};

}  // namespace twinrank::emulator
