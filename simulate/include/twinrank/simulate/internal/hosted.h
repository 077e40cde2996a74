#pragma once

// For bindings to other languages.

#include <cstdint>
#include <memory>
#include <optional>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/hosted.h"
#include "twinrank/core/prediction.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// Carries out the communication of hosted ranks on the CPU, and records it for the cost model.
class HostedRun {
 public:
  HostedRun(int world_size, std::uint64_t seed, std::optional<Cluster> cluster);
  ~HostedRun();
  HostedRun(const HostedRun&) = delete;
  HostedRun& operator=(const HostedRun&) = delete;

  internal::HostedWorld& world();
  /// After a run with a cluster. Only the host knows how much memory its ranks held.
  Prediction predict(std::int64_t peak_memory_bytes, int trace_ranks);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Operations without values, for `HostedRank::note`.

op::Compute priced_products(const GemmRun& each, std::int64_t count);
op::Compute priced_attention(const AttentionRun& run, bool causal);

}  // namespace twinrank::simulate
