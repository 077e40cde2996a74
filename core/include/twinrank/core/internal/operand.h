#pragma once

// How the engine holds tensors. A Value is the shared state. User code refers to it with a Tensor,
// and a step (one queued operation) refers to it with an Operand.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "twinrank/core/array.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/shape.h"

namespace twinrank::internal {

constexpr int kComputeStream = 0;
constexpr int kSharedCommunicationStream = 1;

/// A position in one of a rank's streams, like a CUDA event: it has happened once `steps` steps of
/// that stream have finished.
struct StreamEvent {
  int stream = kComputeStream;
  std::int64_t steps = 0;
};

class RankQueue;
class Recorder;
struct Value;

/// The most that a rank may hold, which leaves room to add byte counts in 64 bits.
constexpr std::int64_t kMostHeldBytes = std::int64_t{1} << 62;

/// Follows one rank's allocations in program order, and reports them to a trace's recorder if there
/// is one. Tensors share ownership of the tracker, because they can outlive their run.
struct MemoryTracker {
  /// Throws InputError past kMostHeldBytes.
  void allocate(Value& value);
  /// Does nothing for a value that has already been freed.
  void free(Value& value);

  /// Both are null once the run is over.
  RankQueue* queue = nullptr;
  Recorder* recorder = nullptr;
  std::int64_t held_bytes = 0;
};

/// The state behind a Tensor, which its handles and the steps that use it share.
struct Value {
  TensorType type;
  /// The end of the step that produces the value.
  StreamEvent ready;
  /// For a view: the value whose memory it is part of, and where in that memory the view starts.
  std::shared_ptr<Value> whole;
  std::int64_t offset_bytes = 0;
  /// The executor that produces the value allocates this, so a run without values leaves it null.
  Storage storage;

  // The accounting of the rank's memory, which views leave empty. The memory counts as held for as
  // long as a Tensor refers to it.
  std::shared_ptr<MemoryTracker> memory;
  /// The recorder's number for the allocation.
  std::uint32_t allocation = 0;
  /// How many Tensor handles refer to this value, or to a view of it.
  int tensors = 0;
  bool is_held = false;

  Value& owner() { return whole ? *whole : *this; }
};

/// A queued operation's reference to a tensor. Unlike a Tensor, an Operand does not count towards
/// the rank's predicted memory: PyTorch too frees a tensor while its kernels are still queued.
class Operand {
 public:
  Operand() = default;
  explicit Operand(std::shared_ptr<Value> value) : value_(std::move(value)) {}

  explicit operator bool() const { return value_ != nullptr; }
  const TensorType& type() const { return value_->type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::int64_t dim(int axis) const { return shape()[axis]; }
  std::int64_t elements() const { return shape().elements(); }
  /// 0 for an optional operand that was left out.
  std::int64_t size_bytes() const { return value_ ? type().size_bytes() : 0; }

  /// Gives an operation's output its memory.
  void bind(Storage storage) const { value_->storage = std::move(storage); }
  std::byte* data() const { return value_->owner().storage.get() + value_->offset_bytes; }
  template <typename T>
  T* data_as() const {
    return reinterpret_cast<T*>(data());
  }
  /// Shared ownership of the memory, pointing at this operand's first byte.
  Storage storage() const { return {value_->owner().storage, data()}; }
  /// Whether nothing else can reach the memory, so that a kernel may overwrite it in place.
  bool is_last_reference() const {
    if (value_.use_count() > 1 || value_->whole || value_->storage.use_count() != 1) return false;
    // Another thread may have just dropped its reference, and `use_count` does not synchronise.
    // Copying the pointers does, which orders that thread's reads before our writes.
    // The comparison below is always true, and only gives the copies a use.
    const auto copies = std::pair(value_, value_->storage);
    return copies.first != nullptr;
  }
  /// The value that owns the memory: this operand's own, unless it is a view.
  const Value& whole() const { return value_->owner(); }
  /// Only for operands in host memory.
  Array to_array() const { return {type(), storage()}; }

 private:
  std::shared_ptr<Value> value_;
};

}  // namespace twinrank::internal
