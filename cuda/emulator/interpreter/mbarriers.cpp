// The emulated mbarriers. For the detector of races, initialising one is a write and any other use
// is a read.

#include "interpreter/mbarriers.h"

#include <fmt/format.h>

#include "settings.h"

namespace twinrank::emulator {
namespace {

constexpr unsigned kMbarrierBytes = 8;
/// The PTX manual's limit on the counts of arrivals and of bytes.
constexpr std::int64_t kLargestCount = (1 << 20) - 1;

}  // namespace

void Mbarriers::initialize(std::uint32_t address, int thread, std::int64_t arrivals) {
  if (address % kMbarrierBytes != 0)
    throw Violation(fmt::format("misaligned: an mbarrier at byte {}", address));
  if (arrivals < 1 || arrivals > kLargestCount)
    throw Violation(fmt::format("an mbarrier cannot count {} arrivals", arrivals));
  if (barriers_.contains(address)) throw Violation("an mbarrier is initialised twice");
  const auto number = static_cast<int>(barriers_.size());
  if (number == ClockedRaces::kMaxMbarriers)
    throw Violation(fmt::format("more than {} mbarriers are not emulated", number));
  shared_->at(address, kMbarrierBytes, thread, {.writes = true});
  barriers_[address] = {.number = number,
                        .arrivals = arrivals,
                        .pending_arrivals = arrivals,
                        .published = shared_->clocks().empty_clock(),
                        .ended = shared_->clocks().empty_clock()};
}

Mbarriers::Barrier& Mbarriers::use(std::uint32_t address, int thread) {
  const auto found = barriers_.find(address);
  if (found == barriers_.end())
    throw Violation(fmt::format("no mbarrier has been initialised at byte {}", address));
  shared_->at(address, kMbarrierBytes, thread, {});
  return found->second;
}

void Mbarriers::end_phase_if_complete(Barrier& barrier) {
  if (std::abs(barrier.pending_bytes) > kLargestCount)
    throw Violation(fmt::format("an mbarrier cannot count {} bytes", barrier.pending_bytes));
  if (barrier.pending_arrivals != 0 || barrier.pending_bytes != 0) return;
  barrier.pending_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
  barrier.ended = barrier.published;
  ++ended_phases_;
}

void Mbarriers::arrive(std::uint32_t address, int thread, std::int64_t expected_bytes) {
  Barrier& barrier = use(address, thread);
  if (barrier.pending_arrivals == 0) throw Violation("an mbarrier's phase has too many arrivals");
  --barrier.pending_arrivals;
  barrier.pending_bytes += expected_bytes;
  shared_->clocks().release(thread, barrier.published);
  end_phase_if_complete(barrier);
}

void Mbarriers::complete_copy(std::uint32_t address, int thread, std::uint32_t to,
                              unsigned size_bytes) {
  Barrier& barrier = use(address, thread);
  shared_->clocks().require_visible_to_tma(address, kMbarrierBytes, thread);
  shared_->clocks().write_by_tma(to, size_bytes, thread, barrier.number, barrier.published);
  barrier.pending_bytes -= size_bytes;
  end_phase_if_complete(barrier);
}

bool Mbarriers::has_ended(std::uint32_t address, unsigned parity) const {
  const auto found = barriers_.find(address);
  return found == barriers_.end() || found->second.parity != parity;
}

void Mbarriers::pass(std::uint32_t address, int thread) {
  shared_->clocks().acquire(thread, use(address, thread).ended);
}

}  // namespace twinrank::emulator
