#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <exception>
#include <functional>
#include <vector>

#include "world.h"

namespace twinrank::internal {

/// Every rank's stack, in one mmap whose pages take no memory until they are touched. With an mmap
/// for each stack, Linux's limit on mappings (vm.max_map_count) would allow only about 32,000
/// ranks.
class StackSlab {
 public:
  explicit StackSlab(int stacks);
  ~StackSlab();
  StackSlab(const StackSlab&) = delete;
  StackSlab& operator=(const StackSlab&) = delete;

  std::span<std::byte> stack(int index) const;

 private:
  /// One stack, plus the page below it, which can be made a guard page.
  std::size_t slot_bytes_;
  std::size_t total_bytes_;
  std::byte* base_;
};

/// Runs each rank's host code on a fiber (a user-space thread with its own stack) of the calling
/// thread. Only one rank runs at a time, so that code needs no locks.
class Fibers final : public Driver {
 public:
  Fibers(int count, std::function<void(int rank)> body);
  /// Unwinds the ranks that have not returned.
  ~Fibers() override;
  Fibers(const Fibers&) = delete;
  Fibers& operator=(const Fibers&) = delete;

  void resume(int rank) override;
  void suspend(int rank) override;

 private:
  /// Makes the rank's fiber, which does not run until it is entered.
  boost::context::fiber start(int rank);
  /// Switches to the rank's fiber, and returns when the rank suspends or ends.
  void enter(int rank);
  void resume_under_tsan(int rank);

  std::function<void(int)> body_;
  StackSlab stacks_;
  /// Each is empty before the rank starts, while it runs, and after it has returned.
  std::vector<boost::context::fiber> ranks_;
  /// ThreadSanitizer's handle for each fiber. Empty unless ThreadSanitizer is linked in.
  std::vector<void*> tsan_fibers_;
  /// The context that the running rank returns to when it suspends.
  boost::context::fiber scheduler_;
  /// AddressSanitizer needs the bounds of the stack that a rank switches back to.
  std::span<const std::byte> scheduler_stack_;
  /// What the running rank threw. An exception cannot leave a fiber, so `resume` rethrows it.
  std::exception_ptr failure_;
  bool unwinding_ = false;
};

/// Thrown inside a rank to unwind its stack. It does not derive from std::exception, so that
/// the rank's own handlers for std::exception do not catch it.
struct Unwind {};

}  // namespace twinrank::internal
