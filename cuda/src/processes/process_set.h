#pragma once

#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "processes/bootstrap.h"
#include "watchdog.h"

namespace twinrank::cuda {

/// The processes of one job, which may be just this process.
class ProcessSet {
 public:
  /// Connects through the rendezvous folder if there is one, or else through MPI if a launcher
  /// started several processes. `watchdog` enforces Options::timeout on the all-gathers, and must
  /// outlive this object.
  ProcessSet(const std::optional<Rendezvous>& rendezvous, Watchdog& watchdog);

  int index() const { return bootstrap_ ? bootstrap_->index() : 0; }
  int size() const { return bootstrap_ ? bootstrap_->size() : 1; }
  /// This process's index among the processes on its host, like torchrun's LOCAL_RANK.
  int local_index() const { return local_index_; }

  /// Sends `parts[index()]` to every other process, and receives the other parts. Throws
  /// ResourceError if that takes longer than the watchdog's timeout. `activity` says what the
  /// caller is doing, such as "gathering the outputs", and the error quotes it.
  void all_gather(Bootstrap::Parts parts, const Activity& activity);

  /// Gathers one value from each process, in process order. The call is also a barrier.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> all_gather_value(const T& own, const Activity& activity) {
    std::vector<T> values(size(), own);
    std::vector<std::span<std::byte>> parts;
    parts.reserve(values.size());
    for (T& value : values) parts.push_back(std::as_writable_bytes(std::span(&value, 1)));
    all_gather(parts, activity);
    return values;
  }

  /// Shuts the connection down in an orderly way, which may wait for the other processes.
  void close();

 private:
  Watchdog* watchdog_;
  std::unique_ptr<Bootstrap> bootstrap_;
  int local_index_ = 0;
};

}  // namespace twinrank::cuda
