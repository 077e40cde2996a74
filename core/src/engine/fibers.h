#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <exception>
#include <functional>
#include <vector>

#include "world.h"

namespace twinrank::internal {

/// Every rank's stack, in one mapping whose pages cost nothing until they are touched. A mapping
/// a stack would exhaust the kernel's limit on their number at about 32,000 ranks.
class StackSlab {
 public:
  explicit StackSlab(int stacks);
  ~StackSlab();
  StackSlab(const StackSlab&) = delete;
  StackSlab& operator=(const StackSlab&) = delete;

  std::span<std::byte> stack(int index) const;

 private:
  std::size_t slot_bytes_;
  std::size_t total_bytes_;
  std::byte* base_;
};

/// Carries each rank on a fiber of the calling thread, so descriptions need no locks.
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
  boost::context::fiber start(int rank);
  void enter(int rank);
  void resume_checking_races(int rank);

  std::function<void(int)> body_;
  StackSlab stacks_;
  std::vector<boost::context::fiber> ranks_;
  /// ThreadSanitizer's record of each, if it is linked in.
  std::vector<void*> race_checks_;
  /// Where the running rank goes back to.
  boost::context::fiber scheduler_;
  std::span<const std::byte> scheduler_stack_;
  std::exception_ptr failure_;
  bool unwinding_ = false;
};

/// Thrown through a rank to unwind it. It is no std::exception, so descriptions let it pass.
struct Unwind {};

}  // namespace twinrank::internal
