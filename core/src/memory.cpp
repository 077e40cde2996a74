#include "twinrank/core/internal/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::internal {
namespace {

constexpr std::int64_t kCacheLineBytes = 64;
/// Below this, aligning to cache lines costs more than it gains.
constexpr std::int64_t kSmallBlockBytes = 4096;

void* allocate_huge(std::int64_t size_bytes) {
  if (size_bytes > physical_memory_bytes()) return nullptr;
  void* block = std::aligned_alloc(kHugePageBytes, round_up(size_bytes, kHugePageBytes));
  // Only a hint: where it is refused, small pages hold the same values.
  if (block != nullptr) madvise(block, round_up(size_bytes, kHugePageBytes), MADV_HUGEPAGE);
  return block;
}

void* allocate_block(std::int64_t size_bytes) {
  if (size_bytes >= kHugePageBytes) return allocate_huge(size_bytes);
  if (size_bytes < kSmallBlockBytes) return std::malloc(std::max<std::int64_t>(size_bytes, 1));
  return std::aligned_alloc(kCacheLineBytes, round_up(size_bytes, kCacheLineBytes));
}

}  // namespace

Storage allocate_bytes(std::int64_t size_bytes) {
  void* block = allocate_block(size_bytes);
  if (block == nullptr) {
    throw ResourceError(fmt::format(
        "cannot allocate {} on this machine, which has {}; use smaller sizes, or `twinrank "
        "estimate`, which holds no values",
        byte_size(static_cast<double>(size_bytes)),
        byte_size(static_cast<double>(physical_memory_bytes()))));
  }
  return {static_cast<std::byte*>(block), [](std::byte* bytes) { std::free(bytes); }};
}

std::int64_t physical_memory_bytes() {
  return std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
}

bool Operand::is_last_reference() const {
  const bool last = value_.use_count() == 1 && !value_->whole && value_->storage.use_count() == 1;
  // Another thread may have just dropped its share: its reads must come before our writes.
  std::atomic_thread_fence(std::memory_order_acquire);
  return last;
}

}  // namespace twinrank::internal
