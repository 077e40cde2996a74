#pragma once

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

/// A point in one of a rank's streams, reached once that many of its steps have finished.
struct StreamEvent {
  int stream = kComputeStream;
  std::int64_t steps = 0;
};

class RankQueue;

/// A rank's memory, counted in program order. Tensors that outlive their run keep it alive.
struct MemoryTracker {
  /// Null once the run is over.
  RankQueue* queue = nullptr;
  std::int64_t held_bytes = 0;
  std::int64_t peak_bytes = 0;
  /// Of the largest tensor so far.
  std::int64_t most_elements = 0;
};

struct Value {
  TensorType type;
  StreamEvent ready;
  /// Set for a view, whose bytes are part of another value's.
  std::shared_ptr<Value> whole;
  std::int64_t offset_bytes = 0;
  /// Bound by the executor that produces the value, so a run without values has none.
  Storage storage;

  // For a whole value: where its memory is counted, for as long as Tensors refer to it.
  std::shared_ptr<MemoryTracker> memory;
  std::int64_t counted_bytes = 0;
  int tensors = 0;

  Value& owner() { return whole ? *whole : *this; }
};

/// A tensor as operations hold it. Unlike a Tensor, it does not count as memory in use.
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
  /// 0 for an operand that is left out.
  std::int64_t size_bytes() const { return value_ ? type().size_bytes() : 0; }

  /// Gives an operation's output its memory.
  void bind(Storage storage) const { value_->storage = std::move(storage); }
  std::byte* data() const { return value_->owner().storage.get() + value_->offset_bytes; }
  template <typename T>
  T* data_as() const {
    return reinterpret_cast<T*>(data());
  }
  /// A share in the memory, from this operand's first byte.
  Storage storage() const { return {value_->owner().storage, data()}; }
  /// Whether nothing else can reach the memory, which may then be overwritten.
  bool is_last_reference() const {
    if (value_.use_count() > 1 || value_->whole || value_->storage.use_count() != 1) return false;
    // Another thread may have just dropped its share. Taking one puts its reads before our writes.
    const auto shares = std::pair(value_, value_->storage);
    return shares.first != nullptr;
  }
  /// The value that this is, or is a view of.
  const Value& whole() const { return value_->owner(); }
  /// For operands in host memory.
  Array to_array() const { return {type(), storage()}; }

 private:
  std::shared_ptr<Value> value_;
};

}  // namespace twinrank::internal
