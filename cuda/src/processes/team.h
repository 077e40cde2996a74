#pragma once

#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "processes/link.h"
#include "watch.h"

namespace twinrank::cuda {

/// The processes that run together, of which there may be only this one.
class Team {
 public:
  /// Joins them through the rendezvous, or through MPI if a launcher started several.
  Team(const std::optional<Rendezvous>& rendezvous, Watch& watch);

  int index() const { return link_ ? link_->index() : 0; }
  int size() const { return link_ ? link_->size() : 1; }
  int index_on_host() const { return index_on_host_; }

  /// As Link::all_gather. Throws ResourceError at the time limit.
  void all_gather(Link::Parts parts, const Activity& activity);

  /// Every process's value, by index. Nobody returns before all have called.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> values_of_all(const T& own, const Activity& activity) {
    std::vector<T> values(size(), own);
    std::vector<std::span<std::byte>> parts;
    parts.reserve(values.size());
    for (T& value : values) parts.push_back(std::as_writable_bytes(std::span(&value, 1)));
    all_gather(parts, activity);
    return values;
  }

  void close();

 private:
  Watch* watch_;
  std::unique_ptr<Link> link_;
  int index_on_host_ = 0;
};

}  // namespace twinrank::cuda
