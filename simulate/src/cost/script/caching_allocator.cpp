#include "cost/script/caching_allocator.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::simulate {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;
constexpr std::int64_t kBlockUnitBytes = 512;
constexpr std::int64_t kMostSmallBlockBytes = kMebibyte;
constexpr std::int64_t kSmallSegmentBytes = 2 * kMebibyte;
/// A large block below the first size shares a segment of the second.
constexpr std::int64_t kLeastOwnSegmentBytes = 10 * kMebibyte;
constexpr std::int64_t kSharedSegmentBytes = 20 * kMebibyte;

std::int64_t segment_bytes_for(std::int64_t block_bytes) {
  if (block_bytes <= kMostSmallBlockBytes) return kSmallSegmentBytes;
  return block_bytes < kLeastOwnSegmentBytes ? kSharedSegmentBytes
                                             : internal::round_up(block_bytes, kSmallSegmentBytes);
}

}  // namespace

CachingAllocator::Address CachingAllocator::allocate(std::int64_t size_bytes, int stream) {
  const std::int64_t wanted =
      internal::round_up(std::max<std::int64_t>(size_bytes, 1), kBlockUnitBytes);
  const bool is_small = wanted <= kMostSmallBlockBytes;
  Pool& pool = pools_[{stream, is_small}];
  if (is_expandable_) return map_pages(wanted, pool);
  const auto best_fit = pool.free_blocks.lower_bound({wanted, 0});
  const auto found = best_fit == pool.free_blocks.end()
                         ? add_segment(segment_bytes_for(wanted), pool)
                         : blocks_.find(best_fit->second);
  auto& [address, block] = *found;
  pool.free_blocks.erase({block.size_bytes, address});
  block.is_free = false;
  // A large block keeps a remainder that only a small block could use.
  const std::int64_t remainder = block.size_bytes - wanted;
  if (remainder > (is_small ? 0 : kMostSmallBlockBytes)) {
    block.size_bytes = wanted;
    blocks_.emplace(address + wanted, Block{remainder, &pool, /*is_free=*/true});
    pool.free_blocks.emplace(remainder, address + wanted);
  }
  allocated_bytes_ += block.size_bytes;
  return address;
}

void CachingAllocator::free(Address address) {
  auto block = blocks_.find(address);
  Pool& pool = *block->second.pool;
  allocated_bytes_ -= block->second.size_bytes;
  if (is_expandable_) {
    pool.allocated_bytes -= block->second.size_bytes;
    blocks_.erase(block);
    return;
  }
  block->second.is_free = true;
  if (block != blocks_.begin()) {
    const auto before = std::prev(block);
    if (before->second.is_free && free_successor(before) == block) block = before;
  }
  pool.free_blocks.erase({block->second.size_bytes, block->first});
  for (auto next = free_successor(block); next != blocks_.end(); next = free_successor(block)) {
    pool.free_blocks.erase({next->second.size_bytes, next->first});
    block->second.size_bytes += next->second.size_bytes;
    blocks_.erase(next);
  }
  pool.free_blocks.emplace(block->second.size_bytes, block->first);
}

CachingAllocator::Blocks::iterator CachingAllocator::add_segment(std::int64_t size_bytes,
                                                                 Pool& pool) {
  if (next_address_ > internal::kMostHeldBytes)
    internal::refuse("the script reserves over 2^62 bytes in all; use smaller sizes");
  reserve(size_bytes);
  const Address address = std::exchange(next_address_, next_address_ + size_bytes + 1);
  return blocks_.emplace(address, Block{size_bytes, &pool}).first;
}

// An expandable segment maps pages as it grows, and is taken to have no holes that go unused.
CachingAllocator::Address CachingAllocator::map_pages(std::int64_t size_bytes, Pool& pool) {
  pool.allocated_bytes += size_bytes;
  allocated_bytes_ += size_bytes;
  if (const std::int64_t lacking = pool.allocated_bytes - pool.mapped_bytes; lacking > 0) {
    const std::int64_t pages_bytes = internal::round_up(
        lacking, size_bytes <= kMostSmallBlockBytes ? kSmallSegmentBytes : kSharedSegmentBytes);
    reserve(pages_bytes);
    pool.mapped_bytes += pages_bytes;
  }
  blocks_.emplace(next_address_, Block{size_bytes, &pool});
  return next_address_++;
}

void CachingAllocator::reserve(std::int64_t size_bytes) {
  if (reserved_bytes_ + size_bytes > capacity_bytes_) release_cached_memory();
  reserved_bytes_ += size_bytes;
}

void CachingAllocator::release_cached_memory() {
  for (auto& [key, pool] : pools_) {
    const std::int64_t unused = std::max<std::int64_t>(pool.mapped_bytes - pool.allocated_bytes, 0);
    pool.mapped_bytes -= unused;
    reserved_bytes_ -= unused;
    std::erase_if(pool.free_blocks, [&](const std::pair<std::int64_t, Address>& free_block) {
      const auto block = blocks_.find(free_block.second);
      if (!is_whole_segment(block)) return false;
      reserved_bytes_ -= free_block.first;
      blocks_.erase(block);
      return true;
    });
  }
}

CachingAllocator::Blocks::iterator CachingAllocator::free_successor(Blocks::iterator block) {
  const auto next = blocks_.find(block->first + block->second.size_bytes);
  return next != blocks_.end() && next->second.is_free ? next : blocks_.end();
}

bool CachingAllocator::is_whole_segment(Blocks::iterator block) {
  if (blocks_.contains(block->first + block->second.size_bytes)) return false;
  if (block == blocks_.begin()) return true;
  const auto& [address, before] = *std::prev(block);
  return address + before.size_bytes != block->first;
}

}  // namespace twinrank::simulate
