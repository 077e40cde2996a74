#pragma once

#include <map>
#include <mutex>

namespace twinrank::simulate {

/// Computes each key's value once, whichever threads ask. Values stay where they are.
template <typename Key, typename Value>
class Memo {
 public:
  template <typename Compute>
  const Value& get(const Key& key, const Compute& compute) {
    Entry& entry = [&]() -> Entry& {
      const std::scoped_lock lock(mutex_);
      return entries_[key];
    }();
    const std::scoped_lock lock(entry.mutex);
    if (!entry.is_known) {
      entry.value = compute();
      entry.is_known = true;
    }
    return entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    bool is_known = false;
    Value value{};
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace twinrank::simulate
