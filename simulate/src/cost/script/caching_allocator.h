#pragma once

// What PyTorch's CUDA caching allocator would reserve. It takes *segments* from the driver, cuts
// them into *blocks*, and keeps freed blocks in a *pool* for each stream and class of size. The
// sizes are those of its default settings, in c10/core/AllocatorConfig.h.

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace twinrank::simulate {

class CachingAllocator {
 public:
  using Address = std::int64_t;

  CachingAllocator(std::int64_t capacity_bytes, bool expandable_segments)
      : capacity_bytes_(capacity_bytes), is_expandable_(expandable_segments) {}

  /// Where the real one would run out of memory, this one reserves more than the capacity.
  Address allocate(std::int64_t size_bytes, int stream);
  void free(Address address);

  /// In blocks, as `torch.cuda.memory_allocated` counts.
  std::int64_t allocated_bytes() const { return allocated_bytes_; }
  std::int64_t reserved_bytes() const { return reserved_bytes_; }

 private:
  struct Pool {
    /// The sizes and addresses of its free blocks.
    std::set<std::pair<std::int64_t, Address>> free_blocks;
    /// With expandable segments, only these two are kept.
    std::int64_t allocated_bytes = 0;
    std::int64_t mapped_bytes = 0;
  };

  struct Block {
    std::int64_t size_bytes = 0;
    Pool* pool = nullptr;
    bool is_free = false;
  };
  using Blocks = std::map<Address, Block>;

  Blocks::iterator add_segment(std::int64_t size_bytes, Pool& pool);
  Address map_pages(std::int64_t size_bytes, Pool& pool);
  void reserve(std::int64_t size_bytes);
  void release_cached_memory();
  /// The free block that follows this one in its segment, or `blocks_.end()`.
  Blocks::iterator free_successor(Blocks::iterator block);
  bool is_whole_segment(Blocks::iterator block);

  std::int64_t capacity_bytes_;
  bool is_expandable_;
  /// By stream, and whether the pool is for small blocks.
  std::map<std::pair<int, bool>, Pool> pools_;
  /// Segments are a byte apart, so blocks that touch belong to one segment.
  Blocks blocks_;
  Address next_address_ = 0;
  std::int64_t allocated_bytes_ = 0;
  std::int64_t reserved_bytes_ = 0;
};

}  // namespace twinrank::simulate
