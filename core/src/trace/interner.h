#pragma once

// Deduplicates a trace's tensor types and kernels, so that a step can refer to one by its index.

#include <boost/container_hash/hash.hpp>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "twinrank/core/internal/trace/program.h"

namespace twinrank::trace {

/// Hashes a tensor type, or a kernel through its `each_field`.
class FieldHasher {
 public:
  std::size_t hash() const { return hash_; }

  template <typename T>
  void add(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      boost::hash_combine(hash_, value);
    } else {
      T::each_field(value, [this](const char* /*name*/, const auto& field, auto... /*omitted*/) {
        this->add(field);
      });
    }
  }
  void add(const Shape& shape) {
    for (const std::int64_t size : shape.sizes()) add(size);
  }
  void add(const TensorType& type) {
    add(type.dtype);
    add(type.shape);
  }
  /// The only optional field is a time, which is never negative, so -1 can stand for "absent".
  void add(const std::optional<double>& value) { add(value.value_or(-1)); }
  template <typename T>
  void add(const std::vector<T>& values) {
    for (const T& value : values) add(value);
  }
  template <typename... Kinds>
  void add(const std::variant<Kinds...>& value) {
    add(value.index());
    std::visit([this](const auto& kind) { this->add(kind); }, value);
  }

 private:
  std::size_t hash_ = 0;
};

/// Keeps each distinct value once in a table, and gives its index there.
template <typename T>
class Interner {
 public:
  explicit Interner(std::vector<T>& table) : table_(&table) {}

  template <typename Value>
  Index index_of(Value&& value) {
    // A ring's messages mostly have one type, and comparing is cheaper than hashing.
    if (latest_ == kNone || (*table_)[latest_] != value) {
      latest_ = find_or_add(std::forward<Value>(value));
    }
    return latest_;
  }

 private:
  template <typename Value>
  Index find_or_add(Value&& value) {
    FieldHasher hasher;
    hasher.add(value);
    const auto [first, end] = indices_by_hash_.equal_range(hasher.hash());
    for (auto entry = first; entry != end; ++entry) {
      if ((*table_)[entry->second] == value) return entry->second;
    }
    table_->push_back(std::forward<Value>(value));
    return indices_by_hash_.emplace(hasher.hash(), table_->size() - 1)->second;
  }

  std::vector<T>* table_;
  /// The index that `index_of` returned last.
  Index latest_ = kNone;
  /// Keyed by hash and not by value, so that each value is stored only in the table.
  std::unordered_multimap<std::size_t, Index> indices_by_hash_;
};

}  // namespace twinrank::trace
