// The emulator's implementation of the CUDA runtime's memory API: allocation, stream-ordered pools,
// copies and memsets.

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "runtime/machine.h"

using namespace twinrank::emulator;

/// The type that cudaMemPool_t points to. A pool caches nothing, so that no address is ever reused.
struct CUmemPoolHandle_st {  // NOLINT(readability-identifier-naming)
  int device = 0;
};

namespace {

/// The host memory from cudaHostAlloc, by its start address.
using PinnedBlocks = std::map<Address, std::vector<std::byte>>;

PinnedBlocks& pinned_blocks() {
  static PinnedBlocks& blocks = *new PinnedBlocks;
  return blocks;
}

bool is_pinned(const void* pointer) {
  const auto next = pinned_blocks().upper_bound(address_of(pointer));
  return next != pinned_blocks().begin() &&
         address_of(pointer) < std::prev(next)->first + std::prev(next)->second.size();
}

cudaError_t allocate(Machine& emulated, int device, std::size_t size_bytes, void** pointer) {
  if (size_bytes > settings().memory_bytes - emulated.memory.used_bytes(device)) {
    return cudaErrorMemoryAllocation;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing may dereference it.
  *pointer = reinterpret_cast<void*>(emulated.memory.allocate(device, size_bytes));
  return cudaSuccess;
}

void queue_free(Machine& emulated, Stream& stream, std::string_view call, void* pointer) {
  if (pointer == nullptr) return;
  emulated.enqueue(stream, call, [pointer](const StreamOp& stream_op) {
    machine().memory.free(stream_op, address_of(pointer));
  });
}

void queue_copy(Machine& emulated, Stream& stream, void* to, const void* from,
                std::size_t size_bytes, cudaMemcpyKind kind) {
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  if (!to_device && !from_device)
    throw Violation("only host-to-device, device-to-host and device-to-device copies are emulated");
  if (size_bytes == 0) return;
  // CUDA reads pageable host memory during the call, but pinned memory only when the copy runs.
  std::vector<std::byte> snapshot;
  if (!from_device && !is_pinned(from)) {
    snapshot.assign(static_cast<const std::byte*>(from),
                    static_cast<const std::byte*>(from) + size_bytes);
  }
  emulated.enqueue(
      stream, "a copy", [=, snapshot = std::move(snapshot)](const StreamOp& stream_op) {
        GlobalMemory& memory = machine().memory;
        const void* host_source = snapshot.empty() ? from : snapshot.data();
        void* destination =
            to_device ? memory.use(stream_op, address_of(to), size_bytes, /*writes=*/true) : to;
        const void* source =
            from_device ? memory.use(stream_op, address_of(from), size_bytes, /*writes=*/false)
                        : host_source;
        std::memcpy(destination, source, size_bytes);
      });
  // As in CUDA, a copy to pageable host memory has finished when the call returns.
  if (!to_device && !is_pinned(to)) {
    emulated.synchronize(emulated.scheduler.position_of(stream), "a copy to pageable memory");
  }
}

}  // namespace

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call([&](Machine& emulated) {
    *total = settings().memory_bytes;
    *free = *total - emulated.memory.used_bytes(current_device());
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  return runtime_call([&](Machine& emulated) {
    emulated.implicit_sync("cudaMalloc");
    return allocate(emulated, current_device(), size, pointer);
  });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([&](Machine& emulated) {
    // cudaFree waits for the device's earlier work. The free is then queued on the default stream,
    // so that the race detector sees it, and is run at once.
    emulated.synchronize(emulated.scheduler.position_of_device(current_device()), "cudaFree");
    queue_free(emulated, emulated.stream(nullptr), "cudaFree", pointer);
    emulated.implicit_sync("cudaFree");
  });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t size, unsigned /*flags*/) {
  return runtime_call([&](Machine& emulated) {
    emulated.implicit_sync("cudaHostAlloc");
    std::vector<std::byte> block(size, kPoison);
    *pointer = block.data();
    pinned_blocks().emplace(address_of(*pointer), std::move(block));
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return runtime_call([&](Machine& emulated) {
    // A queued copy on any device may still use the block, so all queued work runs first.
    for (int device = 0; device < std::ssize(emulated.devices); ++device) {
      emulated.scheduler.run_until(emulated.scheduler.position_of_device(device), "cudaFreeHost");
    }
    return pinned_blocks().erase(address_of(pointer)) == 1 ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return runtime_call([&](Machine&) {
    if (properties->allocType != cudaMemAllocationTypePinned ||
        properties->location.type != cudaMemLocationTypeDevice) {
      return cudaErrorInvalidValue;
    }
    *pool = new CUmemPoolHandle_st{properties->location.id};
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return runtime_call([&](Machine&) { delete pool; });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr attr, void* /*value*/) {
  return runtime_call([&](Machine&) {
    if (attr != cudaMemPoolAttrReleaseThreshold)
      throw Violation("this cudaMemPoolAttr is not emulated");
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, std::size_t /*kept_bytes*/) {
  return runtime_call([](Machine& emulated) { emulated.implicit_sync("cudaMemPoolTrimTo"); });
}

// The allocation counts as a write, so using the memory on another stream without an event is a
// race.
cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    const cudaError_t status = allocate(emulated, pool->device, size, pointer);
    if (status != cudaSuccess) return status;
    emulated.enqueue(emulated.stream(stream), "an allocation",
                     [address = address_of(*pointer), size](const StreamOp& stream_op) {
                       machine().memory.use(stream_op, address, size, /*writes=*/true);
                     });
    return cudaSuccess;
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return runtime_call(
      [&](Machine& emulated) { queue_free(emulated, emulated.stream(stream), "a free", pointer); });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    queue_copy(emulated, emulated.stream(stream), dst, src, count, kind);
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t count, cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    emulated.enqueue(
        emulated.stream_of_current_device(stream), "a memset", [=](const StreamOp& stream_op) {
          std::fill_n(machine().memory.use(stream_op, address_of(pointer), count, /*writes=*/true),
                      count, static_cast<std::byte>(value));
        });
  });
}
