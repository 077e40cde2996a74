#pragma once

// A cluster with round numbers, whose predictions can be worked out by hand, and helpers that
// predict a few lines of per-rank code on it.

#include "operations/harness.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {

/// Each node has two GPUs and two NICs. Moving 1 MB takes 1 ms in GPU memory or to the host, 10 ms
/// over NVLink and 100 ms through a NIC. A send, or one hop of a collective, adds a latency of 1 ms
/// on NVLink and 5 ms on the network. A GPU has one SM, every efficiency is 1, and launches are
/// free.
inline Cluster toy_cluster() {
  return {.name = "toy",
          .gpus_per_node = 2,
          .nvlink_bytes_per_second = 1e8,
          .nics_per_node = 2,
          .nic_bytes_per_second = 1e7,
          .gpu = {.tensor_flops_per_second = 1e11,
                  .float32_flops_per_second = 1e10,
                  .memory_bytes_per_second = 1e9,
                  .host_bytes_per_second = 1e9,
                  .host_read_seconds = 7e-3},
          .nvlink = {.hop = {1e-3}, .send_seconds = 1e-3},
          .network = {.hop = {5e-3}, .send_seconds = 5e-3}};
}

/// The code that every rank runs.
using Body = std::function<void(const Rank&, const Tensor& x)>;

/// Predicts `body` on `world_size` ranks. Each rank's `x` is float32[500, 500], which is 1 MB.
inline Prediction predict(int world_size, const Body& body, const Cluster& cluster = toy_cluster(),
                          const simulate::EstimateOptions& options = {}) {
  const TensorType megabyte{DType::float32, {500, 500}};
  const Workload workload{
      .world_size = world_size,
      .input_types = SameOnEveryRank{{{"x", megabyte}}},
      .host_read = [=](std::string_view, int) { return random_array("x", megabyte); }};
  const Description description = [&](const Rank& rank, const Tensors& in) {
    body(rank, in.at("x"));
    return Tensors{};
  };
  return simulate::estimate(algorithm_of(description), workload, cluster, options);
}

/// Predicts the catalogue's algorithm called `name`.
inline Prediction estimate(const char* name, int world_size, const Parameters& settings,
                           const Cluster& cluster = toy_cluster(),
                           const simulate::EstimateOptions& options = {}) {
  const Algorithm& algorithm = find_algorithm(name);
  return simulate::estimate(algorithm, make_workload(algorithm, world_size, settings), cluster,
                            options);
}

/// Launches a kernel that waits for `inputs`, and then takes `milliseconds` on the toy cluster,
/// whose tensor cores do 1e8 FLOPs in a millisecond.
inline void busy(const Rank& rank, double milliseconds, std::vector<Tensor> inputs = {}) {
  rank.work({.flops = milliseconds * 1e8, .inputs = std::move(inputs)});
}

inline double in_milliseconds(Picoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

/// Matches a time of `wanted` milliseconds, to one part in a million. A collective's load on each
/// link is stored as a float, so its time is not exact.
inline auto about_ms(double wanted) {
  return testing::ResultOf(in_milliseconds, testing::DoubleNear(wanted, wanted * 1e-6));
}

}  // namespace twinrank::test
