// Runs every rank as a Boost.Context fiber on one thread, with all the stacks in one mapping.

#include "fibers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "twinrank/core/internal/format.h"

// AddressSanitizer and ThreadSanitizer must be told of every switch of stacks. These weak symbols
// are null unless the sanitizer is linked in.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** save, const void* bottom,
                                                  std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** bottom,
                                                   std::size_t* size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t size);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace twinrank::internal {
namespace {

namespace context = boost::context;

/// The stacks share this much address space, but each stays within the two bounds below.
constexpr std::size_t kAllStacksBytes = std::size_t{1} << 30;
constexpr std::size_t kSmallestStackBytes = std::size_t{64} << 10;
constexpr std::size_t kLargestStackBytes = std::size_t{1} << 20;
/// Each guard page splits the mapping, and so counts against Linux's vm.max_map_count. All
/// ranks run the same code, so guarding only some of the stacks still catches an overflow.
constexpr int kGuardedStacks = 4096;

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::byte* map_stacks(std::size_t size_bytes) {
  void* base =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, /*fd=*/-1, /*offset=*/0);
  if (base == MAP_FAILED) {
    throw ResourceError(
        fmt::format("cannot reserve {} of address space for the ranks' stacks; raise `ulimit -v`, "
                    "or use fewer ranks",
                    byte_size(static_cast<double>(size_bytes))));
  }
  // A stack touches a few pages, and a huge page would commit 2 MiB of them.
  madvise(base, size_bytes, MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(base);
}

/// Tells Boost.Context that the slab owns the stack.
struct BorrowedStack {
  static void deallocate(context::stack_context& /*stack*/) noexcept {}
};

/// Tells AddressSanitizer of a coming switch. `save` is null if this fiber will never run again.
void announce_switch(void** save, std::span<const std::byte> next_stack) {
  if (__sanitizer_start_switch_fiber == nullptr) return;
  __sanitizer_start_switch_fiber(save, next_stack.data(), next_stack.size());
}

/// Tells AddressSanitizer that the switch is done, and returns the stack that was left.
std::span<const std::byte> confirm_switch(void* saved) {
  const void* bottom = nullptr;
  std::size_t size = 0;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(saved, &bottom, &size);
  }
  return {static_cast<const std::byte*>(bottom), size};
}

}  // namespace

StackSlab::StackSlab(int stacks)
    : slot_bytes_(std::clamp(std::bit_floor(kAllStacksBytes / stacks), kSmallestStackBytes,
                             kLargestStackBytes) +
                  page_bytes()),
      total_bytes_(slot_bytes_ * stacks),
      base_(map_stacks(total_bytes_)) {
  for (int index = 0; index < std::min(stacks, kGuardedStacks); ++index) {
    mprotect(base_ + (index * slot_bytes_), page_bytes(), PROT_NONE);
  }
}

StackSlab::~StackSlab() {
  // Otherwise AddressSanitizer's marks for the stacks would outlive them, and cause false reports
  // once the addresses are reused.
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(base_, total_bytes_);
  munmap(base_, total_bytes_);
}

std::span<std::byte> StackSlab::stack(int index) const {
  return std::span(base_ + (index * slot_bytes_), slot_bytes_).subspan(page_bytes());
}

Fibers::Fibers(int count, std::function<void(int)> body)
    : body_(std::move(body)), stacks_(count), ranks_(count) {
  if (__tsan_create_fiber != nullptr) tsan_fibers_.resize(count);
}

Fibers::~Fibers() {
  unwinding_ = true;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (ranks_[rank]) enter(rank);
  }
}

context::fiber Fibers::start(int rank) {
  const std::span<std::byte> stack = stacks_.stack(rank);
  context::stack_context bounds;
  bounds.size = stack.size();
  // A stack grows downwards, so its pointer starts at the top.
  bounds.sp = stack.data() + stack.size();
  return {std::allocator_arg, context::preallocated(bounds.sp, bounds.size, bounds),
          BorrowedStack{}, [this, rank](context::fiber&& scheduler) {
            scheduler_stack_ = confirm_switch(/*saved=*/nullptr);
            scheduler_ = std::move(scheduler);
            try {
              body_(rank);
            } catch (...) {
              failure_ = std::current_exception();
            }
            announce_switch(/*save=*/nullptr, scheduler_stack_);
            return std::move(scheduler_);
          }};
}

void Fibers::enter(int rank) {
  void* saved = nullptr;
  announce_switch(&saved, stacks_.stack(rank));
  if (tsan_fibers_.empty()) {
    ranks_[rank] = std::move(ranks_[rank]).resume();
  } else {
    resume_under_tsan(rank);
  }
  confirm_switch(saved);
}

void Fibers::resume_under_tsan(int rank) {
  void* const scheduler = __tsan_get_current_fiber();
  void*& own = tsan_fibers_[rank];
  if (own == nullptr) own = __tsan_create_fiber(/*flags=*/0);
  __tsan_switch_to_fiber(own, /*flags=*/0);
  ranks_[rank] = std::move(ranks_[rank]).resume();
  __tsan_switch_to_fiber(scheduler, /*flags=*/0);
  if (!ranks_[rank]) __tsan_destroy_fiber(own);
}

void Fibers::resume(int rank) {
  if (!ranks_[rank]) ranks_[rank] = start(rank);
  enter(rank);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Fibers::suspend(int /*rank*/) {
  if (!unwinding_) {
    void* saved = nullptr;
    announce_switch(&saved, scheduler_stack_);
    scheduler_ = std::move(scheduler_).resume();
    scheduler_stack_ = confirm_switch(saved);
  }
  // The destructor resumes a suspended rank only to have it throw from here.
  if (unwinding_) throw Unwind{};
}

}  // namespace twinrank::internal
