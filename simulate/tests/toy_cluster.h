#pragma once

#include "operations/harness.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {

/// Nodes of two, with round numbers: 1 MB takes 1 ms in memory, 10 ms on NVLink and 100 ms on a
/// NIC.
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

using Body = std::function<void(const Rank&, const Tensor& x)>;

/// Each rank starts with "x", of one megabyte in 500 rows.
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

inline Prediction estimate(const char* name, int world_size, const Parameters& settings,
                           const Cluster& cluster = toy_cluster(),
                           const simulate::EstimateOptions& options = {}) {
  const Algorithm& algorithm = find_algorithm(name);
  return simulate::estimate(algorithm, make_workload(algorithm, world_size, settings), cluster,
                            options);
}

inline void busy(const Rank& rank, double milliseconds, std::vector<Tensor> inputs = {}) {
  rank.work({.flops = milliseconds * 1e8, .inputs = std::move(inputs)});
}

inline double in_milliseconds(Picoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

/// To a millionth, as shares of links are kept in float.
inline auto about_ms(double wanted) {
  return testing::ResultOf(in_milliseconds, testing::DoubleNear(wanted, wanted * 1e-6));
}

}  // namespace twinrank::test
