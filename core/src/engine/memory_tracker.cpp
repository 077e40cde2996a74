// Counts the bytes of GPU memory that one rank's live tensors would take. Nothing is allocated
// here.

#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/operand.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::internal {

void MemoryTracker::allocate(Value& value) {
  if (value.type.size_bytes() > kMostHeldBytes - held_bytes) {
    refuse("the rank's tensors take over 2^62 bytes; use smaller sizes");
  }
  held_bytes += value.type.size_bytes();
  value.is_held = true;
  if (recorder != nullptr) value.allocation = recorder->note_allocation(value.type);
}

void MemoryTracker::free(Value& value) {
  if (!std::exchange(value.is_held, false)) return;
  held_bytes -= value.type.size_bytes();
  if (recorder != nullptr) recorder->note_free(value.allocation);
}

}  // namespace twinrank::internal
