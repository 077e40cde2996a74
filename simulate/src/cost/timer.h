#pragma once

#include <vector>

#include "cost/network.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/executor.h"

namespace twinrank::simulate {

/// Predicts when each step ends, and then passes the step on to an executor that supplies values.
/// Steps arrive after all that they wait for, so no event queue is needed: a step starts at the
/// latest of those ends. The order in which they arrive does not change the result.
class Timer final : public internal::Executor {
 public:
  /// Throws InputError for a cluster whose figures cannot be used.
  Timer(const Cluster& cluster, int world_size, internal::Executor& values);

  int threads() const override { return values_->threads(); }
  void compute(std::span<internal::Chain> chains) override;
  void meet(std::span<const internal::Meeting> meetings) override;
  void transfer(const internal::Transfer& transfer) override;

  Prediction prediction(std::int64_t peak_memory_bytes) const;

 private:
  struct StreamClock {
    /// By the number of steps finished.
    std::vector<Picoseconds> ends{Picoseconds{}};
    /// Of the exchange that is under way.
    PortLoad load;
  };

  struct RankClock {
    std::vector<StreamClock> streams;
    Picoseconds compute_time{};
    /// Kept by rank, and added up in rank order, so that the schedule cannot change the sum.
    TierBytes traffic;
  };

  StreamClock& stream_of(const internal::Step& step);
  Picoseconds start_of(const internal::Step& step);
  /// The stream of an exchange, with an end and a load for it.
  StreamClock& enter_exchange(const internal::Step& step);

  const Cluster* cluster_;
  Network network_;
  std::vector<RankClock> ranks_;
  internal::Executor* values_;
};

}  // namespace twinrank::simulate
