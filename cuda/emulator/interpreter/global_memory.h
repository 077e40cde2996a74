#pragma once

// The emulated GPUs' global memory, with bounds checks and a detector of races between streams.
//
// Device addresses are synthetic and never reused. The host therefore cannot dereference one, and
// neither an overrun nor a stale pointer can land in another allocation.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

namespace twinrank::emulator {

using Address = std::uint64_t;

/// The contents of uninitialised memory, which reads as NaN in every float type and as -1 in every
/// signed integer type.
constexpr std::byte kPoison{0xff};

/// A position in the happens-before order: for each stream, the number of that stream's operations
/// that are known to have come earlier.
using VectorClock = std::vector<std::uint32_t>;

/// One operation on one stream, such as a kernel, a copy or an allocation, as the race detector
/// sees it.
struct StreamOp {
  /// Whether this operation is ordered after operation number `item` of `other_stream`.
  bool follows(int other_stream, std::uint32_t item) const {
    return other_stream < std::ssize(clock) && clock[other_stream] >= item;
  }

  std::string_view name;
  int device = 0;
  int stream = 0;
  /// The entry for the operation's own stream includes the operation.
  VectorClock clock;
};

/// The byte offsets [first, end) in an allocation.
struct Interval {
  bool empty() const { return first >= end; }

  std::uint64_t first = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t end = 0;
};

/// One block of device memory, and the accesses to it that a later operation could race with.
class Allocation {
 public:
  Allocation(int on_device, Address start, std::size_t size_bytes)
      : device(on_device), base(start), bytes(size_bytes, kPoison) {}

  /// Throws Violation if an earlier use overlaps this one, either use writes, and nothing orders
  /// them.
  void record_use(const StreamOp& stream_op, Interval interval, bool writes);

  int device;
  Address base;
  std::vector<std::byte> bytes;

 private:
  /// One access, by the operation called `name`, which is operation number `item` of `stream`.
  struct Use {
    std::string_view name;
    int stream;
    std::uint32_t item;
    Interval interval;
    bool writes;
  };

  std::vector<Use> uses_;
};

/// The allocations of all of this process's emulated GPUs.
class GlobalMemory {
 public:
  Address allocate(int device, std::size_t size_bytes);
  /// Freeing counts as a write.
  void free(const StreamOp& stream_op, Address base);
  std::uint64_t used_bytes(int device) { return used_bytes_[device]; }

  /// Returns the allocation that holds the bytes. Throws Violation unless the bytes lie within one
  /// allocation of `device`.
  Allocation& find(int device, Address address, std::size_t size_bytes);
  /// Returns the allocation that starts at `base`, and throws Violation if `device` has none.
  Allocation& find_base(int device, Address base);
  /// Checks and records an access, and returns the bytes' location on the host.
  std::byte* use(const StreamOp& stream_op, Address address, std::size_t size_bytes, bool writes);

 private:
  std::map<Address, Allocation> allocations_;
  std::map<int, std::uint64_t> used_bytes_;
  /// Starts above any address that the host's processor can map.
  Address next_ = Address{1} << 60;
};

/// One kernel's access to global memory. For speed it tracks only the lowest and highest byte that
/// the kernel read, and wrote, in each allocation. Concurrent kernels whose accesses interleave
/// within one allocation are therefore reported as a race.
class KernelMemory {
 public:
  KernelMemory(GlobalMemory& memory, const StreamOp& stream_op)
      : memory_(&memory), stream_op_(&stream_op) {}

  /// Checks an access's bounds, notes the access, and returns the bytes' location on the host.
  std::byte* at(Address address, std::size_t size_bytes, bool writes) {
    if (last_ == nullptr || !last_->holds(address, size_bytes)) look_up(address, size_bytes);
    const std::uint64_t offset = address - last_->allocation->base;
    Interval& span = writes ? last_->written : last_->read;
    span = {std::min(span.first, offset), std::max(span.end, offset + size_bytes)};
    return last_->allocation->bytes.data() + offset;
  }

  /// Passes the kernel's accesses to the race detector, once the kernel has ended.
  void record_uses() const;

 private:
  /// The ranges of one allocation that the kernel has read and written.
  struct Footprint {
    bool holds(Address address, std::size_t size_bytes) const {
      const std::uint64_t offset = address - allocation->base;
      return offset < allocation->bytes.size() && size_bytes <= allocation->bytes.size() - offset;
    }

    Allocation* allocation;
    Interval read, written;
  };

  /// Points `last_` at the footprint of the allocation that holds the bytes.
  void look_up(Address address, std::size_t size_bytes);

  GlobalMemory* memory_;
  const StreamOp* stream_op_;
  std::map<Address, Footprint> footprints_;
  /// The footprint of the latest access, which saves a search if the next access is nearby.
  Footprint* last_ = nullptr;
};

}  // namespace twinrank::emulator
